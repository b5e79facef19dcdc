//! Proxies, chosen by the rules of Go's `httpproxy`, which kubectl follows.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::FutureExt;
use http::uri::Scheme;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::ClientConfig;
use tower::{BoxError, ServiceExt};

use super::Unusable;
use super::connector::{Io, host, secure, tcp};

/// It has no `Debug`, because it holds a password.
pub(super) struct Proxy {
    /// Without the login.
    url: Uri,
    is_socks: bool,
    login: Option<(String, String)>,
}

impl Proxy {
    pub(super) fn parse(text: &str) -> Result<Self, Unusable> {
        let invalid = || {
            Unusable(
                "the proxy's URL is invalid: write http, https or socks5, then ://HOST:PORT".into(),
            )
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let (login, address) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match scheme.as_str() {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return Err(invalid()),
        };
        let url: Uri = format!("{scheme}://{address}").parse().map_err(|_| invalid())?;
        let (host, port) =
            (url.host().ok_or_else(invalid)?, url.port_u16().unwrap_or(default_port));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Ok(Self {
            url: format!("{scheme}://{host}:{port}").parse().map_err(|_| invalid())?,
            is_socks: scheme.starts_with("socks"),
            login: login.map(|(user, password)| (decode(user), decode(password))),
        })
    }

    pub(super) fn from_environment(server: &Uri) -> Result<Option<Self>, Unusable> {
        let variable = |name: &str| {
            let filled = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
            filled(name).or_else(|| filled(&name.to_ascii_lowercase()))
        };
        if is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) {
            return Ok(None);
        }
        let name = if is_https(server) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        variable(name).map(|url| Self::parse(&url)).transpose()
    }

    pub(super) async fn tunnel(
        &self,
        server: Uri,
        tls: &ClientConfig,
    ) -> Result<Box<dyn Io>, BoxError> {
        let tls = tls.clone();
        let dial = tower::service_fn(move |url: Uri| {
            let tls = tls.clone();
            async move {
                let mut io = tcp(url.clone()).await?;
                if is_https(&url) {
                    io = Box::new(secure(io, host(&url), tls).await?);
                }
                Ok::<_, BoxError>(TokioIo::new(io))
            }
            .boxed()
        });
        let server: Uri =
            format!("https://{}:{}", server.host().unwrap_or_default(), port(&server)).parse()?;
        let stream = if self.is_socks {
            let mut socks = SocksV5::new(self.url.clone(), dial);
            if let Some((user, password)) = self.login.clone() {
                socks = socks.with_auth(user, password);
            }
            socks.oneshot(server).boxed().await.map_err(|error| error.to_string())
        } else {
            let mut tunnel = Tunnel::new(self.url.clone(), dial);
            if let Some((user, password)) = &self.login {
                let encoded = STANDARD.encode(format!("{user}:{password}"));
                tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {encoded}"))?);
            }
            tunnel.oneshot(server).boxed().await.map_err(|error| crate::api::root_cause(&error))
        };
        let advice = "check HTTPS_PROXY, NO_PROXY and the kubeconfig's proxy-url";
        let failed = |cause| format!("the proxy {} failed: {cause}; {advice}", self.url);
        Ok(stream.map_err(failed)?.into_inner())
    }
}

fn is_https(url: &Uri) -> bool {
    url.scheme() == Some(&Scheme::HTTPS)
}

fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if is_https(url) { 443 } else { 80 })
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let name = host(server).to_ascii_lowercase();
    let address = name.parse::<IpAddr>().ok();
    let covers = |entry: &str| {
        if let Ok(net) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| net.contains(&address));
        }
        let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err());
        let (pattern, only_port) = with_port.map_or((entry, None), |(a, b)| (a, Some(b)));
        let pattern = pattern.trim_matches(['[', ']']);
        let is_named = match (address, pattern.strip_prefix("*.").or(pattern.strip_prefix('.'))) {
            (Some(address), _) => pattern.parse() == Ok(address),
            (None, Some(domain)) => name.ends_with(&format!(".{domain}")),
            (None, None) => name == pattern || name.ends_with(&format!(".{pattern}")),
        };
        entry == "*" || is_named && only_port.is_none_or(|only| only.parse() == Ok(port(server)))
    };
    name == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_ascii_lowercase().split(',').map(str::trim).any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_are_read_as_kubectl_reads_them() {
        for (server, no_proxy, exempt) in [
            ("192.0.2.1:6443", "", false),
            ("192.0.2.1:6443", "example.com, 192.0.2.1", true),
            ("192.0.2.1:6443", "192.0.2.0/24", true),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("192.0.2.1:6443", "192.0.2.1:443,2.1", false),
            ("[2001:db8::1]:6443", "2001:DB8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("api.example.com", "Example.com:443", true),
            ("api.example.com", "*.example.com", true),
            ("example.com", ".example.com", false),
            ("anexample.com", "example.com", false),
            ("example.com", "*", true),
            ("localhost:6443", "", true),
            ("127.0.0.2:6443", "", true),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_exempt(&url, no_proxy), exempt, "{server} with {no_proxy:?}");
        }
    }

    #[test]
    fn the_login_is_kept_apart_from_all_that_is_shown() {
        let proxy = Proxy::parse("me:se%40cr@t@proxy.example.com").unwrap();
        assert_eq!(proxy.url, "http://proxy.example.com:80/");
        assert_eq!(proxy.login, Some(("me".into(), "se@cr@t".into())));
        let refusal = Proxy::parse("ftp://me:secret@proxy").err().unwrap().to_string();
        assert!(refusal.contains("socks5") && !refusal.contains("secret"));
    }
}

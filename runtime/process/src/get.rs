//! Fetches one page on a connection of its own, with no credentials.

use std::fmt;
use std::io::{self, ErrorKind};
use std::str::FromStr;
use std::time::Duration;

use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::either::Either;

use crate::unverified;

/// An HTTP or HTTPS URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    uri: Uri,
    host: ServerName<'static>,
    port: u16,
    is_https: bool,
}

#[derive(Debug)]
pub struct Page {
    pub status: StatusCode,
    /// Empty if it is longer than 64 KiB, or breaks off.
    pub body: Vec<u8>,
}

/// Why there is no page.
#[derive(Debug, thiserror::Error)]
pub enum GetError {
    #[error("nothing listens there")]
    Refused,
    #[error("{0}")]
    Failed(#[from] io::Error),
    /// The server runs: it has accepted the connection, and done its part of any TLS handshake.
    #[error("the answer takes too long")]
    Slow,
}

/// Gives `patience` to the connection, and again to the answer. No certificate is verified.
pub async fn get(url: &Url, patience: Duration) -> Result<Page, GetError> {
    let stream = match timeout(patience, connect(url)).await.map_err(io::Error::from)? {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Err(GetError::Refused)?,
        stream => stream?,
    };
    let page = timeout(patience, request(url, stream)).await.map_err(|_| GetError::Slow)?;
    Ok(page.map_err(io::Error::other)?)
}

async fn connect(url: &Url) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    let stream = TcpStream::connect((&*url.host.to_str(), url.port)).await?;
    stream.set_nodelay(true)?;
    Ok(match url.is_https {
        true => Either::Left(unverified::connector().connect(url.host.clone(), stream).await?),
        false => Either::Right(stream),
    })
}

async fn request(url: &Url, stream: impl AsyncRead + AsyncWrite + Unpin) -> hyper::Result<Page> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(url.uri.path_and_query().map_or("/".into(), ToString::to_string))
        .header(HOST, url.uri.authority().map_or("", |it| it.as_str()))
        .header(USER_AGENT, "lodestone")
        .header(CONNECTION, "close")
        .body(String::new())
        .expect("its parts come from a valid URI");
    let page = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, LONGEST_BODY).collect().await.unwrap_or_default();
        Ok(Page { status: head.status, body: body.to_bytes().into() })
    };
    // An error of the connection reaches the request too.
    tokio::join!(page, connection).0
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "write http://HOST[:PORT]/PATH or https://HOST[:PORT]/PATH";
        let uri: Uri = text.trim().parse().map_err(|_| SHAPE)?;
        let (is_https, usual_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(SHAPE),
        };
        let (authority, host) = uri.authority().zip(uri.host()).ok_or(SHAPE)?;
        if authority.as_str().contains('@') {
            return Err("no credentials are sent: leave out the user and the password");
        }
        let port = match authority.as_str() == host {
            true => usual_port,
            false => uri.port_u16().filter(|&it| it != 0).ok_or("a port is from 1 to 65535")?,
        };
        let host = host.trim_matches(['[', ']']).to_owned().try_into().map_err(|_| SHAPE)?;
        Ok(Self { uri, host, port, is_https })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uri.fmt(f)
    }
}

const LONGEST_BODY: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn a_url_needs_a_scheme_a_host_and_a_real_port() {
        let port = |text: &str| text.parse::<Url>().map(|url| url.port);
        assert_eq!(port(" HTTPS://[::1]:6443/readyz?verbose "), Ok(6443));
        assert_eq!((port("http://localhost"), port("https://[::1]/")), (Ok(80), Ok(443)));
        for text in ["", "127.0.0.1:6443/readyz", "tcp://a:1", "http://a:70000/", "http://u:p@a/"] {
            assert!(port(text).is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn a_server_that_is_slow_is_told_from_one_that_hangs_and_from_none() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = |scheme| format!("{scheme}://{address}?a=b").parse::<Url>().unwrap();
        let (plain, long, short) = (url("http"), Duration::from_secs(30), Duration::from_secs(1));
        let serve = async {
            let (mut stream, mut request) = (listener.accept().await.unwrap().0, [0; 512]);
            let length = stream.read(&mut request).await.unwrap();
            stream.write_all(b"HTTP/1.0 503 No\r\n\r\nlater").await.unwrap();
            String::from_utf8_lossy(&request[..length]).into_owned()
        };
        let (page, request) = tokio::join!(get(&plain, long), serve);
        let Page { status, body } = page.unwrap();
        assert_eq!((status.as_u16(), &*body), (503, &b"later"[..]));
        assert!(request.starts_with("GET /?a=b HTTP/1.1\r\n"), "{request}");

        assert!(matches!(get(&plain, short).await, Err(GetError::Slow)));
        assert!(matches!(get(&url("https"), short).await, Err(GetError::Failed(_))));
        drop(listener);
        assert!(matches!(get(&plain, long).await, Err(GetError::Refused)));
    }
}

//! Asks whether a process still serves a TLS port of another host, such as its kubelet's.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::unverified;

/// What came of a [`knock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knock {
    /// A process took part in the handshake.
    Answered,
    /// The host's kernel says that nothing listens.
    Refused,
    /// The kernel accepted the connection, and no process answered on it.
    Hung,
    /// The host is dead, out of reach, or behind a firewall.
    Unanswered,
}

/// Connects and shakes hands, and gives each of the two steps `patience`. It sends no request.
///
/// A kernel accepts connections for a process that hangs, so only a handshake shows one that runs.
/// The handshake is finished, because Go's server logs each one that is not.
pub async fn knock(address: SocketAddr, patience: Duration) -> Knock {
    let stream = match timeout(patience, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return Knock::Refused,
        Ok(Err(_)) | Err(_) => return Knock::Unanswered,
    };
    let _ = stream.set_nodelay(true);
    let handshake = unverified::connector().connect(address.ip().into(), stream);
    match timeout(patience, handshake).await {
        Ok(Ok(stream)) => {
            tokio::spawn(timeout(patience, close(stream)));
            Knock::Answered
        }
        // It speaks, though no TLS that is known here.
        Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => Knock::Answered,
        Ok(Err(_)) => Knock::Unanswered,
        Err(_) => Knock::Hung,
    }
}

/// Waits for the server to close, since a reset could reach it before its handshake has ended.
async fn close(mut stream: impl AsyncReadExt + AsyncWriteExt + Unpin) -> io::Result<usize> {
    stream.shutdown().await?;
    stream.read(&mut [0]).await
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;
    use tokio_rustls::rustls::ServerConfig;
    use tokio_rustls::rustls::pki_types::PrivateKeyDer;

    use super::*;

    #[tokio::test]
    async fn a_server_that_runs_is_told_from_one_that_hangs_and_from_none() {
        let identity = rcgen::generate_simple_self_signed(["node".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "the only provider is the API client's")]
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, patience) = (listener.local_addr().unwrap(), Duration::from_secs(30));
        let serve = async {
            let stream = listener.accept().await?.0;
            TlsAcceptor::from(Arc::new(config)).accept(stream).await?.read(&mut [0]).await
        };
        let (outcome, request) = tokio::join!(knock(address, patience), serve);
        assert_eq!((outcome, request.unwrap()), (Knock::Answered, 0), "it closes in good order");

        assert_eq!(knock(address, Duration::from_millis(500)).await, Knock::Hung);
        drop(listener);
        assert_eq!(knock(address, patience).await, Knock::Refused);
    }
}

//! An HTTP/1.1 server with bounded connections, timeouts for slow clients, and a drain.
//!
//! This file stands alone, so that the benchmark can serve its baseline with the same code.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, header::CONNECTION},
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::debug;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Above the 90 s after which the API server drops an idle connection. If we closed first, a
/// review sent at that instant would be lost: Go does not retry a POST.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// For each connection, and so also the limit on a request's headers.
const BUFFER_BYTES: usize = 32 << 10;

/// The two steps of stopping.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Keep serving, but ask each client to connect anew, which takes it to another replica.
    pub draining: CancellationToken,
    /// Accept no more, and finish the requests in flight.
    pub stopping: CancellationToken,
}

#[derive(Clone)]
pub struct Server {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub max_connections: usize,
    pub shutdown: Shutdown,
}

impl Server {
    /// Returns when it has been stopped and its last connection has closed.
    pub async fn run(self, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(self.max_connections));
        let connections = TaskTracker::new();
        // Beyond the limit, clients wait in the kernel's backlog, which costs us nothing.
        let accept = async || {
            (
                places.clone().acquire_owned().await,
                listener.accept().await,
            )
        };
        while let Some((place, accepted)) =
            self.shutdown.stopping.run_until_cancelled(accept()).await
        {
            match accepted {
                Ok((socket, _)) => {
                    let server = self.clone();
                    connections.spawn(async move {
                        server.connect(socket).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    debug!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }

    async fn connect(&self, socket: TcpStream) {
        socket.set_nodelay(true).ok();
        // Ends a client that never reads its answers, which no timer of hyper's covers.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket)
            .set_tcp_user_timeout(Some(IDLE_TIMEOUT))
            .ok();
        self.handshake(socket).await;
    }

    async fn handshake(&self, socket: impl AsyncRead + AsyncWrite + Unpin) {
        let Some(tls) = &self.tls else {
            return self.serve(socket).await;
        };
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
            Ok(Ok(stream)) => self.serve(stream).await,
            Ok(Err(error)) => debug!("a TLS handshake failed: {error}"),
            Err(_) => debug!("a TLS handshake timed out"),
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let router = TowerToHyperService::new(self.router.clone());
        let draining = &self.shutdown.draining;
        let service = service_fn(|request| {
            let response = router.call(request);
            async move {
                let mut response = response.await?;
                if draining.is_cancelled() {
                    response
                        .headers_mut()
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .max_buf_size(BUFFER_BYTES)
                .serve_connection(TokioIo::new(stream), service)
        );
        if self
            .shutdown
            .stopping
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            connection.await.ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use rustls::{ServerConfig, crypto::aws_lc_rs, server::ResolvesServerCertUsingSni};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::Instant,
    };

    use super::*;

    const REQUEST: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";

    fn server() -> Server {
        let slow = async || sleep(Duration::from_secs(1)).await;
        Server {
            router: Router::new().route("/", get(slow)),
            tls: None,
            max_connections: 1,
            shutdown: Shutdown::default(),
        }
    }

    /// What a client that sends `text` receives, and after how many seconds it is disconnected.
    async fn exchange(server: &Server, text: &str) -> (String, u64) {
        let ((mut client, socket), start) = (duplex(4096), Instant::now());
        client.write_all(text.as_bytes()).await.unwrap();
        server.handshake(socket).await;
        let mut received = String::new();
        client.read_to_string(&mut received).await.unwrap();
        (received, start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn idle_and_slow_clients_are_disconnected() {
        assert_eq!(exchange(&server(), REQUEST).await.1, 121);
        assert_eq!(exchange(&server(), "GET / HT").await.1, 120);
        let resolver = Arc::new(ResolvesServerCertUsingSni::new());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(resolver);
        assert_eq!(
            exchange(
                &Server {
                    tls: Some(Arc::new(config).into()),
                    ..server()
                },
                ""
            )
            .await
            .1,
            10
        );
    }

    async fn is_answered(client: &mut TcpStream, within: Duration) -> bool {
        let mut received = Vec::new();
        timeout(within, client.read_buf(&mut received)).await.ok();
        received.starts_with(b"HTTP/1.1 200")
    }

    #[tokio::test]
    async fn a_client_beyond_the_limit_waits_until_another_leaves() {
        const PATIENCE: Duration = Duration::from_mins(1);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = Server {
            router: Router::new().route("/", get(async || ())),
            max_connections: 2,
            ..server()
        };
        tokio::spawn(server.run(listener));
        let ask = async || {
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(REQUEST.as_bytes()).await.unwrap();
            client
        };

        let (mut first, mut second, mut third) = (ask().await, ask().await, ask().await);
        assert!(is_answered(&mut first, PATIENCE).await);
        assert!(is_answered(&mut second, PATIENCE).await);
        assert!(!is_answered(&mut third, Duration::from_millis(300)).await);
        drop(first);
        assert!(is_answered(&mut third, PATIENCE).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_draining_server_answers_and_asks_the_client_to_reconnect() {
        let server = server();
        server.shutdown.draining.cancel();
        let (received, seconds) = exchange(&server, REQUEST).await;
        assert!(
            received.starts_with("HTTP/1.1 200") && received.contains("connection: close"),
            "{received}"
        );
        assert_eq!(seconds, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn stopping_lets_a_request_in_flight_finish() {
        let server = server();
        let stop = async {
            sleep(Duration::from_millis(500)).await;
            server.shutdown.stopping.cancel();
        };
        let ((received, seconds), ()) = tokio::join!(exchange(&server, REQUEST), stop);
        assert!(received.starts_with("HTTP/1.1 200"), "{received}");
        assert_eq!(seconds, 1);
    }
}

//! An HTTP/1.1 server with bounded connections, timeouts for slow clients, and a drain.
//!
//! This module stands alone, so that the benchmark can serve its baseline with the same code.

mod connection_limit;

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
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::debug;

use self::connection_limit::{Place, Places};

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
    /// Called for each connection that is closed to keep within that.
    pub on_shed: Arc<dyn Fn() + Send + Sync>,
    pub shutdown: Shutdown,
}

impl Server {
    /// Returns when it has been stopped and its last connection has closed.
    pub async fn run(self, listener: TcpListener) {
        let (mut places, connections) = (Places::new(self.max_connections), TaskTracker::new());
        while let Some(accepted) = self
            .shutdown
            .stopping
            .run_until_cancelled(listener.accept())
            .await
        {
            match accepted {
                Ok((socket, peer)) => {
                    let (server, (place, has_shed)) = (self.clone(), places.take(peer.ip()));
                    if has_shed {
                        (self.on_shed)();
                    }
                    connections.spawn(async move {
                        let _ends = place.closed.drop_guard_ref();
                        place
                            .closed
                            .run_until_cancelled(server.connect(socket, &place))
                            .await;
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

    async fn connect(&self, socket: TcpStream, place: &Place) {
        socket.set_nodelay(true).ok();
        // Ends a client that never reads its answers, which no timer of hyper's covers.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket)
            .set_tcp_user_timeout(Some(IDLE_TIMEOUT))
            .ok();
        self.handshake(socket, place).await;
    }

    async fn handshake(&self, socket: impl AsyncRead + AsyncWrite + Unpin, place: &Place) {
        let Some(tls) = &self.tls else {
            return self.serve(socket, place).await;
        };
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
            Ok(Ok(stream)) => self.serve(stream, place).await,
            Ok(Err(error)) => debug!("a TLS handshake failed: {error}"),
            Err(_) => debug!("a TLS handshake timed out"),
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin, place: &Place) {
        let router = TowerToHyperService::new(self.router.clone());
        let draining = &self.shutdown.draining;
        let service = service_fn(|request| {
            place.set_busy(true);
            let response = router.call(request);
            async move {
                let mut response = response.await?;
                place.set_busy(false);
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
            on_shed: Arc::new(|| ()),
            shutdown: Shutdown::default(),
        }
    }

    /// What a client that sends `text` receives, and after how many seconds it is disconnected.
    async fn exchange(server: &Server, text: &str) -> (String, u64) {
        let ((mut client, socket), start) = (duplex(4096), Instant::now());
        client.write_all(text.as_bytes()).await.unwrap();
        server.handshake(socket, &Place::default()).await;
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
    async fn an_idle_client_gives_way_to_one_beyond_the_limit() {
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

        let mut clients = Vec::new();
        for _ in 0..3 {
            let mut client = ask().await;
            assert!(is_answered(&mut client, PATIENCE).await);
            clients.push(client);
        }
        let end = timeout(PATIENCE, clients[0].read_to_end(&mut Vec::new()))
            .await
            .is_ok();
        assert!(end, "the one that was idle longest is closed");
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

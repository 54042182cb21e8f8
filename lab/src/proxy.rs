//! An HTTP and SOCKS5 proxy that remembers what it was asked for.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::StandIn;

const SOCKS: u8 = 5;

/// Serves until the test ends. Every target but the API server leads to the stand-in.
pub struct Proxy {
    pub url: String,
    /// The API server, as a target.
    pub api_server: String,
    targets: Arc<Mutex<Vec<String>>>,
}

impl StandIn {
    pub async fn proxy(&self) -> Result<Proxy> {
        let listener = TcpListener::bind((self.ip, 0)).await?;
        let cluster = kube::Config::infer().await?.cluster_url;
        let api_server: IpAddr = cluster.host().context("the cluster has no host")?.parse()?;
        let (api_server, stand_in) = (
            SocketAddr::new(api_server, 443),
            SocketAddr::new(self.ip, 443),
        );
        let proxy = Proxy {
            api_server: api_server.to_string(),
            url: format!("http://{}", listener.local_addr()?),
            targets: Arc::default(),
        };
        let targets = proxy.targets.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let targets = targets.clone();
                tokio::spawn(async move {
                    let mut client = BufReader::new(client);
                    let (target, accepted) = if client.fill_buf().await?.starts_with(&[SOCKS]) {
                        (
                            read_socks_target(&mut client).await?,
                            &[SOCKS, 0, 0, 1, 0, 0, 0, 0, 0, 0][..],
                        )
                    } else {
                        (
                            read_target(&mut client).await?,
                            &b"HTTP/1.1 200 OK\r\n\r\n"[..],
                        )
                    };
                    let address = if target.parse() == Ok(api_server) {
                        api_server
                    } else {
                        stand_in
                    };
                    targets.lock().push(target);
                    let mut server = TcpStream::connect(address).await?;
                    client.write_all(accepted).await?;
                    anyhow::Ok(copy_bidirectional(&mut client, &mut server).await?)
                });
            }
        });
        Ok(proxy)
    }
}

impl Proxy {
    /// The target of each request since the last call, such as `login.microsoftonline.com:443`.
    pub fn take_targets(&self) -> Vec<String> {
        std::mem::take(&mut self.targets.lock())
    }
}

/// Reads a request's whole head.
async fn read_target(client: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    Ok(head.split(' ').nth(1).context("this is not HTTP")?.into())
}

/// RFC 1928, with the login `me:pw` of RFC 1929.
async fn read_socks_target(client: &mut BufReader<TcpStream>) -> Result<String> {
    async fn counted(client: &mut BufReader<TcpStream>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
    client.read_u8().await?;
    ensure!(counted(client).await?.contains(&2), "it offers no login");
    client.write_all(&[SOCKS, 2]).await?;
    client.read_u8().await?;
    ensure!(counted(client).await? == b"me" && counted(client).await? == b"pw");
    client.write_all(&[1, 0]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [.., 1] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        _ => String::from_utf8(counted(client).await?)?,
    };
    Ok(format!("{host}:{}", client.read_u16().await?))
}

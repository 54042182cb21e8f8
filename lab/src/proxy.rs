//! An HTTPS proxy that remembers what it was asked for.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::Lab;

/// Serves until the test ends. Every target but the API server leads to the stand-in.
pub struct Proxy {
    pub url: String,
    /// The API server, as a target.
    pub api_server: String,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Lab {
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
                    let target = read_target(&mut client).await?;
                    let address = if target.parse() == Ok(api_server) {
                        api_server
                    } else {
                        stand_in
                    };
                    targets.lock().push(target);
                    let mut server = TcpStream::connect(address).await?;
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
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

//! The addresses that the server listens on.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

const BACKLOG: i32 = 4096;

/// `ADDRESS:PORT`, or `:PORT` for every address of both families.
#[derive(Clone, Copy, Debug)]
pub enum Listen {
    Address(SocketAddr),
    Everywhere(u16),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let everywhere = || text.strip_prefix(':')?.parse().ok().map(Self::Everywhere);
        let address = text.parse().ok().map(Self::Address);
        address.or_else(everywhere).ok_or(
            "write an address and a port, such as 127.0.0.1:9443, or :9443 for every address",
        )
    }
}

impl Listen {
    pub fn bind(self, flag: &str) -> anyhow::Result<TcpListener> {
        let bind = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            if address.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            TcpListener::from_std(socket.into())
        };
        match self {
            Self::Address(address) => bind(address),
            Self::Everywhere(port) => bind((Ipv6Addr::UNSPECIFIED, port).into())
                .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into())),
        }
        .with_context(|| format!("cannot listen on the {flag} address"))
    }
}

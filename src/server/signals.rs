//! The two requests to stop: the system's, and a person's.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::Signal;
#[cfg(unix)]
use tokio::signal::unix::SignalKind;
#[cfg(unix)]
use tokio::signal::unix::signal;
#[cfg(windows)]
use tokio::signal::windows::CtrlC;
#[cfg(windows)]
use tokio::signal::windows::CtrlShutdown;
#[cfg(windows)]
use tokio::signal::windows::ctrl_c;
#[cfg(windows)]
use tokio::signal::windows::ctrl_shutdown;

#[cfg(unix)]
pub fn listen() -> io::Result<(Signal, Signal)> {
    Ok((
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ))
}

#[cfg(windows)]
pub fn listen() -> io::Result<(CtrlShutdown, CtrlC)> {
    Ok((ctrl_shutdown()?, ctrl_c()?))
}

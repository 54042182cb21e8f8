//! `POST /mutate`: read a review, look the facts up, let the rules decide, and answer.

pub mod address;
pub mod body;
mod handler;
pub mod listener;
mod object;
#[cfg(test)]
mod properties;
pub mod recheck_new_accounts;
pub mod review;
pub mod self_test;
mod shapes;
#[cfg(test)]
mod tests;

pub use self::handler::router;

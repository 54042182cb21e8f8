//! `POST /mutate`: read a review, look the facts up, let the rules decide, and answer.

pub mod body;
mod handler;
#[cfg(test)]
mod properties;
pub mod review;
mod shapes;
#[cfg(test)]
mod tests;

pub use self::handler::router;

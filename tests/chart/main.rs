//! What the chart renders and refuses. These need Helm and no cluster: `./dev test` runs them.

// Tells clippy that the helpers here are test code too.
#![cfg(test)]

mod agreement;
mod manual;
mod platforms;
mod reference;
mod released;
mod rendering;
mod yaml;

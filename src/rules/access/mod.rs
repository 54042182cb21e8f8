//! Who is granted what, and which repositories a namespace's tokens name.

pub mod grants;
pub mod image;
pub mod names;
pub mod packing;
pub mod policy;
pub mod scope;

//! Why a pod cannot pull, and whether pullkey may replace it.

pub mod cause;
pub mod fields;
pub mod limits;
pub mod pod;
pub mod symptom;

//! The names and times that every other crate shares.

/// The name of a site, pool, workload or node. Cheap to copy.
pub type Name = std::sync::Arc<str>;
/// A time on the caller's own clock, or a span of it, in microseconds.
pub type Micros = u64;

/// Rounds seconds to whole microseconds.
pub fn micros(seconds: f64) -> Micros {
    // Thousands of years, and far enough from overflow that spans can be added freely.
    ((seconds * 1e6).round() as Micros).min(1 << 58)
}

/// The inverse of [`micros`].
pub fn seconds(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

//! How the scheduler scales: `cargo bench --bench scaling`, or with `-- uneven` or `-- flat` for one part.

mod flat;
mod uneven;

use syclet::{Error, Result};

fn main() -> Result<()> {
    // Cargo adds `--bench`.
    match std::env::args().skip(1).find(|argument| argument != "--bench").as_deref() {
        None => uneven::run().and_then(|()| flat::run()),
        Some("uneven") => uneven::run(),
        Some("flat") => flat::run(),
        Some(other) => Err(Error::other(format!("{other:?} is neither uneven nor flat"))),
    }
}

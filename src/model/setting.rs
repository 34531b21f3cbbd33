//! Settings from the environment.

use std::fmt::Display;
use std::str::FromStr;

use super::{Error, Result};

/// The value of the variable `name`, without the spaces around it. Blank counts as unset.
pub fn setting<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    match value.trim() {
        "" => Ok(None),
        text => text.parse().map(Some).map_err(|why| Error::usage(format_args!("{name}={text:?}: {why}"))),
    }
}

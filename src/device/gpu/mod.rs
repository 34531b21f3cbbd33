//! The one GPU back end, over a table of driver calls for each vendor.

mod cache;
mod driver;
mod vendor;

//! Misuse that must not compile, with the messages that it gets. `TRYBUILD=overwrite` renews them.

#[path = "../support/mod.rs"]
mod support;

/// The messages are compared to the letter, and rustc words its part differently from one release to the next.
const RECORDED_WITH: &str = "rustc 1.95.";

#[test]
fn misuse_is_a_compile_error() {
    let version = std::process::Command::new("rustc").arg("--version").output().unwrap().stdout;
    if !version.starts_with(RECORDED_WITH.as_bytes()) {
        return support::skipped(&format!("since the messages are those of {RECORDED_WITH}x"));
    }
    trybuild::TestCases::new().compile_fail("tests/compile_fail/cases/*.rs");
}

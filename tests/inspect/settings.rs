//! What the variables refuse.

use syclet::Queue;

use crate::support::{child, is_child};

#[test]
fn a_bad_setting_is_an_error_that_names_it_and_off_prints_nothing() {
    if is_child() {
        return Queue::new().and_then(|queue| crate::double(&queue, &[1.0].into(), "double")).map(drop).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let [missing, same] = ["no/trace.json", "same"].map(|name| folder.path().join(name).display().to_string());
    let run = |settings: &[_]| {
        let output = child(std::thread::current().name().unwrap(), settings);
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    for (settings, word) in [
        (&[("SYCLET_STATS", "maybe")][..], "maybe"),
        (&[("SYCLET_TRACE", &*missing)], "no/trace.json"),
        (&[("SYCLET_DOT", &*same), ("SYCLET_TRACE", &*same)], "the same file"),
    ] {
        let (succeeded, message) = run(settings);
        assert!(!succeeded && message.contains(settings[0].0) && message.contains(word), "{message}");
    }
    assert_eq!(run(&[("SYCLET_STATS", "0"), ("SYCLET_DOT", " ")]), (true, String::new()));
}

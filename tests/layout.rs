//! The tree keeps the shape that `design/README.md` gives it, and the manual keeps up with the code.

use std::fs;
use std::path::{Path, PathBuf};

const ORDER: [&str; 9] = ["model", "kernel", "plan", "device", "comm", "exec", "inspect", "runtime", "api"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files under `folder` with this extension, and their text.
fn files(folder: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let paths = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => files(&path, extension),
        Some(found) if found == extension => vec![(path.clone(), fs::read_to_string(path).unwrap())],
        _ => Vec::new(),
    };
    paths.flat_map(read).collect()
}

fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with("//"))
}

/// The word that follows each `prefix` in `line`.
fn after<'a>(line: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    line.split(prefix).skip(1).filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next())
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let folders = fs::read_dir(root().join("src")).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(folders.count(), ORDER.len(), "a module has no place in the order");
    for (place, module) in ORDER.into_iter().enumerate() {
        for (path, text) in files(&Path::new("src").join(module), "rs") {
            // Unit tests may drive their module through the public names.
            let text = if path.ends_with("tests.rs") { "" } else { text.split("\nmod tests {").next().unwrap() };
            for line in code(text) {
                let allowed = |name| ORDER[..=place].contains(&name);
                assert!(after(line, "crate::").all(allowed), "{} looks ahead: {line}", path.display());
            }
        }
    }
}

#[test]
fn each_source_file_opens_with_its_job() {
    for (path, text) in ["src", "macros/src", "graph-examples"].iter().flat_map(|folder| files(folder.as_ref(), "rs")) {
        assert!(text.starts_with("//!") || text.starts_with("#![doc"), "{} has no header", path.display());
    }
}

#[test]
fn each_variable_that_the_library_reads_is_in_the_manual() {
    let manual = fs::read_to_string(root().join("docs/settings.md")).unwrap();
    let sources = files("src".as_ref(), "rs");
    let lines = sources.iter().flat_map(|(_, text)| code(text)).filter(|line| !line.contains("__launch_bounds__"));
    let names: Vec<_> = lines.flat_map(|line| after(line, "\"SYCLET_")).collect();
    assert!(names.contains(&"DEVICE"));
    for name in names {
        assert!(manual.contains(&format!("| `SYCLET_{name}` |")), "SYCLET_{name} is not in docs/settings.md");
    }
}

#[test]
fn each_page_with_rust_in_it_is_a_doctest() {
    let library = fs::read_to_string(root().join("src/lib.rs")).unwrap();
    for (path, _) in files("docs".as_ref(), "md").iter().filter(|(_, text)| text.contains("```rust")) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(library.contains(&format!("docs/{name}\"")), "src/lib.rs does not include docs/{name}");
    }
}

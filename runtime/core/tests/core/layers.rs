//! The core's modules import one way, and only the coordinator and jobs call the store.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// A module's code, without comments, whose links may point anywhere.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path.with_extension("rs")).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The layer of each module, which is its paragraph in `lib.rs`.
fn layers() -> HashMap<String, usize> {
    let root = code(&source().join("lib"));
    let modules = root.split("\n\n").map(|paragraph| captures(r"mod (\w+);", paragraph));
    modules.enumerate().flat_map(|(layer, names)| names.into_iter().map(move |name| (name, layer))).collect()
}

/// The first name of each path that starts at the crate's root.
fn named_from_root(code: &str) -> Vec<String> {
    let groups = captures(r"crate::\{([^;]*);", code).into_iter();
    let grouped = groups.flat_map(|group| captures(r"(?:^|,)\s*(\w+)", &group));
    grouped.chain(captures(r"crate::(\w+)", code)).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_before_its_own() {
    let (layers, root) = (layers(), code(&source().join("lib")));
    let mut homes: HashMap<_, _> = layers.keys().map(|module| (module.clone(), module.clone())).collect();
    for export in captures(r"(?m)^pub use (\w+::[^;]*);", &root) {
        let names = captures(r"(\w+)", &export);
        homes.extend(names[1..].iter().map(|name| (name.clone(), names[0].clone())));
    }
    let (mut imports, mut upward) = (0, Vec::new());
    for (module, layer) in &layers {
        let path = source().join(module);
        let own = code(&if path.is_dir() { path.join("mod") } else { path.clone() });
        let outside_tests = own.split("#[cfg(test)]").next().unwrap();
        assert!(!(outside_tests.to_owned() + &code(&path)).contains("super::super"), "{module}");
        assert!(!outside_tests.contains("super::"), "{module} must name the root as `crate`");
        for name in named_from_root(&code(&path)) {
            let home = homes.get(&name).unwrap_or_else(|| panic!("{module} names {name}, which has no home"));
            imports += 1;
            if home != module && layers.get(home).is_some_and(|theirs| theirs >= layer) {
                upward.push(format!("{module} imports {name} from {home}"));
            }
        }
    }
    assert!(layers.len() > 20 && imports > 300, "the modules or their imports were not found");
    assert_eq!(upward, Vec::<String>::new());
}

#[test]
fn only_the_coordinator_and_jobs_hold_a_store() {
    let mut holders: Vec<_> = layers().into_keys().collect();
    holders.retain(|module| !captures(r"\b(\w*Store)\b", &code(&source().join(module))).is_empty());
    holders.sort();
    // The runtime's builder takes one, and hands it on.
    assert_eq!(holders, ["coordinator", "job", "runtime"]);
}

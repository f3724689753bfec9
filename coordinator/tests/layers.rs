//! Each folder of the crate uses only those that stand before it in the list in `lib.rs`.

use std::fs;
use std::path::Path;

const LAYERS: [&[&str]; 7] = [
    &["storage"],
    &["network"],
    &["decider"],
    &["pool"],
    &["evidence"],
    &["backup", "drivers", "tasks"],
    &["bus", "http"],
];

#[test]
fn no_folder_uses_a_later_one() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let layer_of = |folder: &str| LAYERS.iter().position(|layer| layer.contains(&folder));
    let mut unvisited = vec![source.clone()];
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let relative = path.strip_prefix(&source).unwrap().to_str().unwrap();
        let Some((own, _)) = relative.split_once('/') else {
            continue;
        };
        for rest in fs::read_to_string(&path).unwrap().split("crate::").skip(1) {
            let used = rest.split(|it: char| !it.is_alphabetic()).next().unwrap();
            let is_earlier = layer_of(used).is_some() && layer_of(used) < layer_of(own);
            assert!(used == own || is_earlier, "{relative} uses `{used}`");
        }
    }
}

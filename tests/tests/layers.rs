//! Imports point down the layers. This reads the sources, and fails on one that does not.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The runtime's top-level modules as the manual lists them, lowest first. Those of one row do not
/// import each other.
fn layers() -> Vec<Vec<&'static str>> {
    let diagram = include_str!("../../docs/architecture.md")
        .split("```")
        .nth(1);
    let rows = diagram
        .unwrap()
        .lines()
        .filter(|row| row.starts_with("   "));
    rows.rev()
        .map(|row| row[..35].split_whitespace().collect())
        .collect()
}

fn source(directory: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(directory)
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn tokens(file: &Path) -> TokenStream {
    fs::read_to_string(file).unwrap().parse().unwrap()
}

/// The names that follow `prefix::` in `code`, also in a list such as `prefix::{a, b::c}`.
fn names_after(prefix: &[&str], code: TokenStream) -> BTreeSet<String> {
    let code: Vec<_> = code.into_iter().collect();
    let text: Vec<_> = code.iter().map(TokenTree::to_string).collect();
    let path: Vec<_> = prefix.iter().flat_map(|name| [name, ":", ":"]).collect();
    let mut names = BTreeSet::new();
    for (index, token) in code.iter().enumerate() {
        let follows_prefix = index >= path.len() && text[index - path.len()..index] == path;
        match token {
            TokenTree::Group(list) if follows_prefix && list.delimiter() == Delimiter::Brace => {
                let items: Vec<_> = list
                    .stream()
                    .into_iter()
                    .map(|token| token.to_string())
                    .collect();
                names.extend(
                    items
                        .split(|token| token == ",")
                        .filter_map(<[_]>::first)
                        .cloned(),
                );
            }
            TokenTree::Group(group) => names.extend(names_after(prefix, group.stream())),
            _ if follows_prefix => _ = names.insert(text[index].clone()),
            _ => {}
        }
    }
    names
}

/// For each module directly under `root`, what it names in `root`. `absolute` is the path of `root`.
fn imports(root: &Path, absolute: &[&str]) -> BTreeMap<String, BTreeSet<String>> {
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for file in files(root) {
        let relative = file.strip_prefix(root).unwrap().with_extension("");
        let path: Vec<_> = relative.iter().map(|part| part.to_str().unwrap()).collect();
        let depth = path
            .iter()
            .filter(|part| !["mod", "lib"].contains(part))
            .count();
        if depth > 0 {
            let names = imports.entry(path[0].to_owned()).or_default();
            names.extend(names_after(absolute, tokens(&file)));
            names.extend(names_after(&vec!["super"; depth], tokens(&file)));
        }
    }
    // A name that the root re-exports stands for the module that it comes from.
    let index = ["lib.rs", "mod.rs"]
        .map(|name| root.join(name))
        .into_iter()
        .find(|file| file.exists());
    let index = tokens(&index.unwrap());
    let mut homes = BTreeMap::new();
    for module in imports.keys() {
        homes.insert(module.clone(), module.clone());
        homes.extend(
            names_after(&[module], index.clone())
                .into_iter()
                .map(|name| (name, module.clone())),
        );
    }
    for (module, names) in &mut imports {
        *names = names
            .iter()
            .filter_map(|name| homes.get(name))
            .cloned()
            .collect();
        names.remove(module);
    }
    imports
}

#[test]
fn the_runtimes_modules_import_only_from_lower_layers() {
    let layer = |module: &str| {
        let layer = layers().iter().position(|row| row.contains(&module));
        layer.unwrap_or_else(|| panic!("`{module}` is in no layer"))
    };
    let imports = imports(&source("runtime/src"), &["crate"]);
    assert!(imports["wait"].contains("clock") && imports["scheduler"].contains("task"));
    assert_eq!(layers().concat().len(), imports.len());
    for (module, imported) in &imports {
        for other in imported {
            assert!(layer(other) < layer(module), "`{module}` imports `{other}`");
        }
    }
}

/// Such a method could be called from below with no import to show for it.
#[test]
fn only_the_task_module_gives_a_task_methods() {
    for file in files(&source("runtime/src")) {
        let adds_methods = fs::read_to_string(&file).unwrap().contains("impl Task {");
        assert!(
            !adds_methods || file.starts_with(source("runtime/src/task")),
            "{file:?}"
        );
    }
}

#[test]
fn the_servers_modules_form_no_circle() {
    let mut left = imports(&source("netio/src/serve"), &["crate", "serve"]);
    assert!(left["server"].contains("accept"));
    while let Some(lowest) = left
        .iter()
        .find(|(_, imported)| imported.iter().all(|other| !left.contains_key(other)))
    {
        left.remove(&lowest.0.clone());
    }
    assert!(left.is_empty(), "these import each other: {left:?}");
}

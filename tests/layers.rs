//! Imports point one way. `CONTRIBUTING.md` has the order, and this holds the source to it.

// Tells clippy that the helpers here are test code too.
#![cfg(test)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{
    Item, UseTree, Visibility,
    visit::{
        Visit, {self},
    },
};

/// From the top. Those in one row do not import each other.
const LAYERS: [&[&str]; 5] = [
    &["cli"],
    &["server", "tools"],
    &["azure", "k8s"],
    &["rules"],
    &["clock", "config"],
];
/// What would give `rules` a client, a clock or a runtime.
const IMPURE: [&str; 8] = [
    "tokio",
    "reqwest",
    "kube::Api",
    "kube::Client",
    "std::fs",
    "Timestamp::now",
    "Instant::now",
    "crate::clock",
];

/// A path as its segments. Those inside the crate start with `crate`.
type Name = Vec<String>;

/// What each module outside the tests refers to.
#[derive(Default)]
struct Source {
    references: BTreeMap<Name, BTreeSet<Name>>,
    /// For each name that a module imports, where it comes from.
    imports: BTreeMap<Name, Name>,
}

struct Module<'a> {
    name: Name,
    /// Without `.rs` or `/mod.rs`.
    location: String,
    children: BTreeSet<String>,
    source: &'a mut Source,
    read: &'a dyn Fn(&str) -> Option<String>,
}

impl Source {
    fn of(root: &str, read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut source = Self::default();
        let file = syn::parse_file(&read(root).unwrap()).unwrap();
        let location = root.rsplit_once('/').unwrap().0.into();
        source.add(vec!["crate".into()], location, &file.items, read);
        source
    }

    fn add(
        &mut self,
        name: Name,
        location: String,
        items: &[Item],
        read: &dyn Fn(&str) -> Option<String>,
    ) {
        self.references.entry(name.clone()).or_default();
        let children = items.iter().filter_map(|item| match item {
            Item::Mod(child) => Some(child.ident.to_string()),
            _ => None,
        });
        let mut module = Module {
            name,
            location,
            children: children.collect(),
            source: self,
            read,
        };
        for item in items {
            module.visit_item(item);
        }
    }

    /// The module that defines `name`, past any re-exports.
    fn home_of<'a>(&'a self, name: &'a [String]) -> &'a [String] {
        let is_module = |length: &usize| self.references.contains_key(&name[..*length]);
        let length = (1..=name.len()).rev().find(is_module).unwrap_or_default();
        match name.get(..=length).and_then(|item| self.imports.get(item)) {
            Some(origin) => self.home_of(origin),
            None => &name[..length],
        }
    }

    /// Where one module uses another, the two siblings in which their paths part.
    fn edges(&self) -> BTreeSet<(&[String], &[String])> {
        let mut edges = BTreeSet::new();
        for (from, names) in &self.references {
            for to in names.iter().map(|name| self.home_of(name)) {
                if let Some(fork) = from.iter().zip(to).position(|(a, b)| a != b) {
                    edges.insert((&from[..=fork], &to[..=fork]));
                }
            }
        }
        edges
    }

    fn faults(&self) -> Vec<String> {
        let (edges, mut faults) = (self.edges(), Vec::new());
        let layer = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
        for &(from, to) in &edges {
            let import = format!("{} imports {}", from[1..].join("::"), to[1..].join("::"));
            if from.len() == 2
                && layer(&from[1])
                    .zip(layer(&to[1]))
                    .is_none_or(|(from, to)| from >= to)
            {
                faults.push(format!("{import}, which is not below it"));
            } else if leads_to(&edges, to, from) {
                faults.push(format!("{import} in a circle"));
            }
        }
        let rules = self
            .references
            .iter()
            .filter(|(module, _)| module.get(1).is_some_and(|top| top == "rules"));
        for (module, names) in rules {
            let names = names.iter().map(|name| name.join("::"));
            let impure = names.filter(|name| IMPURE.iter().any(|word| name.contains(word)));
            faults.extend(impure.map(|name| format!("{} uses {name}", module[1..].join("::"))));
        }
        faults
    }
}

fn leads_to(edges: &BTreeSet<(&[String], &[String])>, start: &[String], goal: &[String]) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
    while let Some(next) = open.pop() {
        if seen.insert(next) {
            open.extend(
                edges
                    .iter()
                    .filter(|(from, _)| *from == next)
                    .map(|(_, to)| to),
            );
        }
    }
    seen.contains(goal)
}

impl Module<'_> {
    fn refer(&mut self, path: &[String]) -> Name {
        let mut name = match path[0].as_str() {
            first if ["self", "super"].contains(&first) || self.children.contains(first) => {
                self.name.clone()
            }
            _ => Vec::new(),
        };
        for segment in path {
            match segment.as_str() {
                "self" => {}
                "super" => _ = name.pop(),
                _ => name.push(segment.clone()),
            }
        }
        self.source
            .references
            .entry(self.name.clone())
            .or_default()
            .insert(name.clone());
        name
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |last: &syn::Ident| [prefix, &[last.to_string()]].concat();
        let (path, alias) = match tree {
            UseTree::Path(path) => return self.import(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.import(prefix, tree));
            }
            UseTree::Glob(_) => return drop(self.refer(prefix)),
            UseTree::Name(name) => (with(&name.ident), None),
            UseTree::Rename(rename) => (with(&rename.ident), Some(rename.rename.to_string())),
        };
        let origin = self.refer(&path);
        let alias = alias.or(origin.last().cloned());
        let name = self.name.iter().cloned().chain(alias).collect();
        self.source.imports.insert(name, origin);
    }
}

impl Visit<'_> for Module<'_> {
    fn visit_item(&mut self, item: &Item) {
        let attributes = match item {
            Item::Fn(item) => &item.attrs,
            Item::Impl(item) => &item.attrs,
            Item::Mod(item) => &item.attrs,
            _ => return visit::visit_item(self, item),
        };
        if !attributes.contains(&syn::parse_quote!(#[cfg(test)])) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, child: &syn::ItemMod) {
        let name = [&self.name[..], &[child.ident.to_string()]].concat();
        let location = format!("{}/{}", self.location, child.ident);
        let text = [".rs", "/mod.rs"]
            .iter()
            .find_map(|end| (self.read)(&format!("{location}{end}")));
        let items = match (&child.content, text) {
            (Some((_, items)), _) => items.clone(),
            (None, Some(text)) => syn::parse_file(&text).unwrap().items,
            // It is another tree's file, and is checked there.
            (None, None)
                if child
                    .attrs
                    .iter()
                    .any(|attribute| attribute.path().is_ident("path")) =>
            {
                return;
            }
            (None, None) => panic!("cannot find {location}"),
        };
        self.source.add(name, location, &items, self.read);
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Name = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string())
            .collect();
        if segments.len() > 1 {
            self.refer(&segments);
        }
        visit::visit_path(self, path);
    }

    /// Finds the paths in what syn leaves unparsed, such as the body of `select!`.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)));
        for path in words.filter_map(|word| syn::parse_str(word).ok()) {
            self.visit_path(&path);
        }
        self.visit_path(&call.path);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).ok()
}

#[test]
fn imports_point_down_and_never_in_a_circle() {
    assert_eq!(Source::of("src/lib.rs", &read).faults(), [""; 0]);
}

#[test]
fn the_benchmarks_files_form_no_circle() {
    let source = Source::of("lab/examples/bench/main.rs", &read);
    let edges = source.edges();
    let circles: Vec<_> = edges
        .iter()
        .filter(|(from, to)| leads_to(&edges, to, from))
        .collect();
    assert!(circles.is_empty(), "{circles:?}");
}

#[test]
fn each_kind_of_fault_is_found() {
    for (file, line, fault) in [
        (
            "rules/secret/plan.rs",
            "use crate::k8s::api;",
            "rules imports k8s, which is not below it",
        ),
        (
            "config/text.rs",
            "fn f() { crate::cli::run(); }",
            "config imports cli, which is not below it",
        ),
        (
            "azure/acr.rs",
            "fn f() { vec![super::super::k8s::api::call()]; }",
            "azure imports k8s, which is not below it",
        ),
        (
            "tools/check.rs",
            "use crate::{rules, server::Service};",
            "tools imports server, which is not below it",
        ),
        (
            "rules/secret/adoption.rs",
            "use super::plan::WritePlan;",
            "rules::secret::adoption imports rules::secret::plan in a circle",
        ),
        (
            "rules/problem.rs",
            "use super::reconcile::*;",
            "rules::problem imports rules::reconcile in a circle",
        ),
        (
            "config/syntax.rs",
            "use super::Host;",
            "config::syntax imports config::host in a circle",
        ),
        (
            "server/cache/secrets.rs",
            "use crate::server::secrets;",
            "server::cache imports server::secrets in a circle",
        ),
        (
            "rules/secret/plan.rs",
            "fn f() { Timestamp::now(); }",
            "rules::secret::plan uses Timestamp::now",
        ),
    ] {
        let with_line = |path: &str| {
            Some(
                read(path)?
                    + if path == format!("src/{file}") {
                        line
                    } else {
                        ""
                    },
            )
        };
        let faults = Source::of("src/lib.rs", &with_line).faults();
        assert!(faults.contains(&fault.into()), "{line}: {faults:?}");
    }
}

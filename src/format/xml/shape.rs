//! Which elements are records, and which make lists. One element alone does not show that it may
//! repeat, so all of a run's files are looked through first.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::events::{Event, Events};
use crate::error::{Error, Result};
use crate::format::{Content, Study};
use crate::job::Format;

const MAX_PATHS: usize = 10_000;

pub type NodeId = usize;

/// The paths that elements and attributes have had. Node 0 stands above the root.
pub struct Tree(pub Vec<Node>);

#[derive(Default)]
pub struct Node {
    pub name: String,
    pub parent: NodeId,
    children: HashMap<String, NodeId>,
    is_element: bool,
    has_text: bool,
    repeats: bool,
    has_twins: bool,
    /// The number of the parent element, and a hash of its own name in full.
    last_seen: (u64, u64),
}

#[derive(Clone, Default)]
pub struct Plan {
    selector: Vec<String>,
    /// By the name of the root, if the job has no selector.
    pub record_paths: BTreeMap<String, Vec<String>>,
    pub lists: BTreeSet<String>,
    pub twins: BTreeSet<String>,
    /// Earlier runs have read XML with a detected path.
    has_past: bool,
}

impl Tree {
    pub fn new() -> Self {
        Self(vec![Node::default()])
    }

    pub fn child(&mut self, parent: NodeId, name: &str) -> Result<NodeId> {
        if let Some(&known) = self.0[parent].children.get(name) {
            return Ok(known);
        }
        let id = self.0.len();
        if id > MAX_PATHS {
            return Err(Error::input(format!(
                "the elements have more than {MAX_PATHS} different paths"
            ))
            .with_hint("ids belong in attributes or text, not in the names of elements"));
        }
        self.0[parent].children.insert(name.to_owned(), id);
        self.0.push(Node { name: name.to_owned(), parent, ..Node::default() });
        Ok(id)
    }

    /// From the root.
    pub fn path(&self, node: NodeId) -> Vec<String> {
        let nodes = std::iter::successors(Some(node), |&node| Some(self.0[node].parent));
        let names = Vec::from_iter(
            nodes.take_while(|&node| node > 0).map(|node| self.0[node].name.clone()),
        );
        names.into_iter().rev().collect()
    }

    fn has_elements(&self, node: NodeId) -> bool {
        self.0[node].children.values().any(|&child| self.0[child].is_element)
    }

    /// As in `<items><item>`.
    fn is_one_of_parent(&self, node: NodeId) -> bool {
        is_plural(&self.0[self.0[node].parent].name, &self.0[node].name)
    }

    fn add_file(&mut self, mut events: Events, elements: &mut u64) -> Result<()> {
        let mut open = vec![(0, 0)];
        events.read(|event, _| {
            let (parent, number) = open.last().copied().unwrap_or_default();
            match event {
                Event::Open(name) | Event::Attribute(name, _) => {
                    let id = self.child(parent, name.local)?;
                    let (node, spelling) = (&mut self.0[id], xxh3_64(name.in_full().as_bytes()));
                    let (before, spelled) =
                        std::mem::replace(&mut node.last_seen, (number, spelling));
                    node.repeats |= before == number && parent > 0 && spelled == spelling;
                    node.has_twins |= before == number && parent > 0 && spelled != spelling;
                    if let Event::Open(_) = event {
                        (node.is_element, *elements) = (true, *elements + 1);
                        open.push((id, *elements));
                    }
                }
                Event::Text(text) => self.0[parent].has_text |= !text.trim_ascii().is_empty(),
                Event::Close => drop(open.pop()),
            }
            Ok(true)
        })
    }

    /// Goes down through elements that only wrap one other, so no element lies outside the records.
    fn record_below(&self, mut id: NodeId) -> NodeId {
        loop {
            let node = &self.0[id];
            let mut elements = node.children.values().filter(|&&child| self.0[child].is_element);
            let (Some(&child), None, false) = (elements.next(), elements.next(), node.has_text)
            else {
                return id;
            };
            let (has_attributes, below) = (node.children.len() > 1, &self.0[child]);
            if self.is_one_of_parent(child) || below.repeats {
                return child;
            }
            if has_attributes || below.children.is_empty() {
                return id;
            }
            id = child;
        }
    }
}

impl Plan {
    pub fn new(study: &Study) -> Self {
        let (mut tree, mut elements, reading) = (Tree::new(), 0, &study.resource.reading);
        for file in study.files().filter(|file| file.format == Format::Xml) {
            // The reader that loads the file will come to any fault, and name it.
            let content = Content::open(&file, study.resource);
            let _ = content.and_then(|content| tree.add_file(Events::new(content), &mut elements));
        }
        let mut plan = Self {
            selector: reading.data_selector.clone(),
            record_paths: study.remembered.record_paths.clone(),
            lists: study.remembered.lists.clone(),
            twins: study.remembered.twins.clone(),
            has_past: !study.remembered.record_paths.is_empty(),
        };
        let roots = tree.0[0].children.iter().filter(|(_, root)| {
            plan.selector.is_empty() && !plan.has_past && tree.has_elements(**root)
        });
        for (name, &root) in Vec::from_iter(roots) {
            plan.record_paths
                .entry(name.clone())
                .or_insert_with(|| tree.path(tree.record_below(root)));
        }
        for id in (1..tree.0.len()).filter(|&id| tree.0[id].repeats || tree.is_one_of_parent(id)) {
            plan.lists.extend(plan.within_record(&tree.path(id)).filter(|path| !path.is_empty()));
        }
        for id in (1..tree.0.len()).filter(|&id| tree.0[id].has_twins) {
            plan.twins.extend(plan.within_record(&tree.path(id)));
        }
        study.learn(|habits| {
            habits.twins.clone_from(&plan.twins);
            (habits.record_paths, habits.lists) = (plan.record_paths.clone(), plan.lists.clone());
        });
        plan.lists.extend(reading.lists.iter().cloned());
        plan
    }

    /// The part of a path below its record, if it is in one. A selector need not start at the root.
    pub fn within_record(&self, path: &[String]) -> Option<String> {
        let is_record = |start: &[String]| match &self.selector[..] {
            [] => self.record_paths.get(&path[0]).map_or(!self.has_past, |own| own == start),
            selector => start.ends_with(selector),
        };
        (1..=path.len())
            .find(|&length| is_record(&path[..length]))
            .map(|length| path[length..].join("."))
    }

    /// Whether an empty element of this path is where the records would be, if there were any.
    pub fn may_hold_records(&self, path: &[String], has_attributes: bool) -> bool {
        match self.selector.split_last() {
            Some((_, above @ [_, ..])) => path.ends_with(above),
            Some((own, _)) => matches!(path, [root] if !has_attributes || is_plural(root, own)),
            None => true,
        }
    }

    /// Whether an element outside the records would be lost, without the job saying so.
    pub fn would_lose(&self, path: &[String]) -> bool {
        self.selector.is_empty()
            && self.record_paths.get(&path[0]).map_or(self.has_past, |own| !own.starts_with(path))
    }
}

fn is_plural(many: &str, one: &str) -> bool {
    let [many, one] = [many, one].map(str::to_lowercase);
    matches!(many.strip_prefix(&one), Some("s" | "es" | "list" | "_list"))
        || one.strip_suffix('y').is_some_and(|stem| many.strip_prefix(stem) == Some("ies"))
}

//! XML records as JSON, so that they make tables as JSON does.
//!
//! Attributes and child elements become keys. An element's own text goes to the key `value`, or if
//! it has only attributes and is in no list, to the element's own key.

mod events;
mod shape;

pub use events::declared_encoding;
pub use shape::Plan;

use super::window::{MAX_RECORD_BYTES, too_large};
use super::{Content, Input, Records, Study};
use crate::error::{Error, Result};
use events::{Event, Events, Name};
use shape::{NodeId, Tree};

pub struct Reader {
    events: Events,
    builder: Builder,
    chunk_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Outside,
    Record,
    Member,
    ListMember,
}

struct Builder {
    plan: Plan,
    tree: Tree,
    /// Of each node but the first.
    roles: Vec<Role>,
    twins: Vec<NodeId>,
    open: Vec<Element>,
    /// The records so far, and the line of each.
    json: Vec<u8>,
    lines: Vec<u64>,
    record_bytes: usize,
    /// The file has had a record, or the empty place for some.
    has_matched: bool,
    root: Option<String>,
}

#[derive(Default)]
struct Element {
    node: NodeId,
    has_elements: bool,
    text: String,
    members: Vec<Member>,
}

#[derive(Clone)]
struct Member {
    node: NodeId,
    json: Vec<u8>,
    /// The attributes of an element that is stored as its text.
    beside: Vec<Member>,
}

impl Reader {
    pub fn new(content: Content, study: &Study, chunk_bytes: usize) -> Self {
        let plan = study.xml.get_or_init(|| Plan::new(study)).clone();
        let (roles, twins, open, json, lines, record_bytes, has_matched, root) = Default::default();
        let builder = Builder {
            plan,
            tree: Tree::new(),
            roles,
            twins,
            open,
            json,
            lines,
            record_bytes,
            has_matched,
            root,
        };
        Self { events: Events::new(content), builder, chunk_bytes }
    }

    pub fn content(&self) -> &Content {
        self.events.content()
    }

    pub fn line(&self) -> u64 {
        self.events.line
    }

    pub fn take_records(&mut self, file: &Input, study: &Study) -> Result<Option<Records>> {
        let (builder, selector) = (&mut self.builder, &study.resource.reading.data_selector);
        self.events.read(|event, line| {
            let has_ended_record = builder.take(event, line)?;
            Ok(!has_ended_record || builder.json.len() < self.chunk_bytes)
        })?;
        if !builder.json.is_empty() {
            let (json, lines) =
                (std::mem::take(&mut builder.json), std::mem::take(&mut builder.lines));
            return Ok(Some(Records::Xml(json.into(), lines.into())));
        }
        let Some(root) = &builder.root else { return Ok(None) };
        if !builder.has_matched && !selector.is_empty() {
            return Err(Error::input(format!("the document has nothing at `{}`", selector.join(".")))
                .with_hint("`data_selector` names the elements that lead to a record, as in \"orders.order\"; letter case counts"));
        }
        if let Some(path) = builder.plan.record_paths.get(root).filter(|_| selector.is_empty()) {
            let joint = if path.iter().any(|name| name.contains('.')) { "/" } else { "." };
            study.detected(format!("data_selector = {:?}", path.join(joint)), file);
        }
        let lists =
            builder.plan.lists.iter().filter(|path| !study.resource.reading.lists.contains(path));
        if let lists @ [_, ..] = &Vec::from_iter(lists)[..] {
            study.detected(format!("lists = {lists:?}"), file);
        }
        Ok(None)
    }
}

impl Builder {
    /// True at the end of a record.
    fn take(&mut self, event: Event, line: u64) -> Result<bool> {
        let parent = self.open.last().map_or(0, |element| element.node);
        let is_inside = parent > 0 && self.role(parent) != Role::Outside;
        match event {
            Event::Open(name) => {
                let node = self.named(parent, name)?;
                self.root.get_or_insert_with(|| name.local.to_owned());
                self.open.last_mut().into_iter().for_each(|parent| parent.has_elements = true);
                self.open.push(Element { node, ..Element::default() });
                if self.role(node) == Role::Record {
                    (self.has_matched, self.record_bytes) = (true, 0);
                    self.lines.push(line);
                }
                self.record_bytes +=
                    usize::from(is_inside) * (name.local.len() + size_of::<Member>());
            }
            Event::Attribute(name, value) => {
                let node = match is_inside {
                    true => self.named(parent, name)?,
                    false => self.carried(parent, name)?,
                };
                self.record_bytes += value.len() + size_of::<Member>();
                self.add(Member { node, json: serde_json::to_vec(value)?, beside: Vec::new() });
            }
            Event::Text(text) if is_inside || !text.trim_ascii().is_empty() => {
                self.record_bytes += text.len();
                self.open.last_mut().into_iter().for_each(|element| element.text.push_str(text));
            }
            Event::Close => return self.close(),
            _ => {}
        }
        if self.record_bytes > MAX_RECORD_BYTES { Err(too_large()) } else { Ok(false) }
    }

    fn role(&self, node: NodeId) -> Role {
        self.roles[node - 1]
    }

    fn named(&mut self, parent: NodeId, name: Name) -> Result<NodeId> {
        let node = self.node(parent, name.local)?;
        if self.twins.contains(&node) { self.node(parent, &name.in_full()) } else { Ok(node) }
    }

    /// An attribute above the records goes into each of them, under its element's name.
    fn carried(&mut self, parent: NodeId, name: Name) -> Result<NodeId> {
        let key = format!("{}__{}", self.tree.0[parent].name, name.local);
        let node = self.tree.child(parent, &key)?;
        self.roles.resize(self.tree.0.len() - 1, Role::Member);
        Ok(node)
    }

    fn node(&mut self, parent: NodeId, name: &str) -> Result<NodeId> {
        let node = self.tree.child(parent, name)?;
        if node > self.roles.len() {
            let path = self.tree.path(node);
            let within = self.plan.within_record(&path);
            self.twins
                .extend(within.iter().filter(|&path| self.plan.twins.contains(path)).map(|_| node));
            self.roles.push(match within.as_deref() {
                None if self.plan.would_lose(&path) => {
                    return Err(Error::input(format!(
                        "`{}` lies outside the records that earlier files had",
                        path.join(".")
                    ))
                    .with_hint("name the records with `data_selector`"));
                }
                None => Role::Outside,
                Some("") => Role::Record,
                Some(path) if self.plan.lists.contains(path) => Role::ListMember,
                Some(_) => Role::Member,
            });
        }
        Ok(node)
    }

    fn add(&mut self, member: Member) {
        if let Some(element) = self.open.last_mut() {
            element.members.push(member);
        }
    }

    fn close(&mut self) -> Result<bool> {
        let Some(Element { node, has_elements, text, mut members }) = self.open.pop() else {
            return Ok(false);
        };
        let role = self.role(node);
        // White space with a line break in it is indentation.
        let trimmed = text.trim_ascii();
        let is_indented = has_elements || text.trim_matches([' ', '\t']) != trimmed;
        let text = Some(if is_indented { trimmed } else { &text }).filter(|text| !text.is_empty());
        let (mut json, mut beside) = (Vec::new(), Vec::new());
        if role == Role::Record {
            members.extend(self.open.iter().flat_map(|above| above.members.clone()));
        }
        match role {
            Role::Outside => {
                self.has_matched = self.has_matched
                    || !has_elements
                        && text.is_none()
                        && self.plan.may_hold_records(&self.tree.path(node), !members.is_empty());
                return Ok(false);
            }
            // An empty root stands for no records.
            Role::Record if self.open.is_empty() && members.is_empty() && text.is_none() => {
                self.lines.pop();
                return Ok(false);
            }
            _ if members.is_empty() || role == Role::Member && !has_elements => {
                serde_json::to_writer(&mut json, &text)?;
                beside = members;
            }
            _ => {
                members.sort_by_key(|member| member.node);
                self.write_object(&members, text, &mut json)?;
            }
        }
        match role {
            Role::Record => self.json.extend(json.into_iter().chain(*b"\n")),
            _ => self.add(Member { node, json, beside }),
        }
        Ok(role == Role::Record)
    }

    fn write_object(
        &self,
        members: &[Member],
        text: Option<&str>,
        json: &mut Vec<u8>,
    ) -> Result<()> {
        let name = |member: &Member| &self.tree.0[member.node].name;
        let key = |json: &mut Vec<u8>, key: &str| {
            json.push(if json.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut *json, key).map(|()| json.push(b':'))
        };
        for alike in members.chunk_by(|one, next| one.node == next.node) {
            let first = &alike[0];
            key(json, name(first))?;
            if alike.len() > 1 || self.role(first.node) == Role::ListMember {
                for (index, member) in alike.iter().enumerate() {
                    json.push(if index == 0 { b'[' } else { b',' });
                    json.extend(&member.json);
                }
                json.push(b']');
                continue;
            }
            json.extend(&first.json);
            for attribute in &first.beside {
                key(json, &format!("{}__{}", name(first), name(attribute)))?;
                json.extend(&attribute.json);
            }
        }
        if let Some(text) = text {
            key(json, "value")?;
            serde_json::to_writer(&mut *json, text)?;
        }
        json.push(b'}');
        Ok(())
    }
}

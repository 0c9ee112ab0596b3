//! Walks JSON records beside a trie of the keys seen so far, and builds no value tree.
//!
//! Each node knows its column and predicts the next key, so a name is normalised once for each
//! key, and the keys of a record of the usual shape are neither parsed nor hashed.

use std::ops::Range;

use foldhash::HashMap;

use super::ids::RowId;
use super::place::{KEEP_AS_JSON, RENAME_ONE};
use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::format::Fault;
use crate::format::json::{Lead, Scanner, compact};
use crate::schema::Value;

const MAX_DEPTH: usize = 100;
/// Keys that never make a column, such as ids with null values, must not pile up.
const MAX_NODES: usize = 100_000;

type NodeId = usize;

#[derive(Default)]
pub struct JsonWalker {
    nodes: Vec<Node>,
    tables: Vec<Table>,
    table_ids: HashMap<String, usize>,
    scratch: String,
}

/// A key at some path, or with an empty column name the top of a table's rows.
#[derive(Default)]
struct Node {
    column: Slot,
    is_json: bool,
    /// The keys that came first inside this one, and right after it, last time.
    first: (Lead, NodeId),
    next: (Lead, NodeId),
    table: usize,
    child_table: Option<usize>,
    children: HashMap<Box<str>, NodeId>,
}

struct Table {
    slot: Slot,
    top: NodeId,
    /// The row that last gave this table a list, and where that list is in the record.
    last_list: (RowId, Range<usize>),
}

/// Where the walk is in one record.
struct Cursor<'r, 'a, 'j> {
    rows: &'r mut Rows<'a>,
    json: Scanner<'j>,
    depth: usize,
}

/// How many more levels may be taken apart: from here, and from the top of the row.
#[derive(Clone, Copy)]
struct Budget {
    here: u32,
    row: u32,
}

impl Budget {
    fn of_row(levels: u32) -> Self {
        Self { here: levels, row: levels }
    }
}

impl JsonWalker {
    pub fn lines(&mut self, rows: &mut Rows, text: &str) -> Result<(), Fault> {
        let mut start = 0;
        let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]);
        let lines = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
        let filled = lines.filter(|line| !text[line.clone()].trim_ascii_start().is_empty());
        self.records(rows, text, filled)
    }

    pub fn records(
        &mut self,
        rows: &mut Rows,
        text: &str,
        records: impl Iterator<Item = Range<usize>>,
    ) -> Result<(), Fault> {
        if self.nodes.is_empty() || self.nodes.len() > MAX_NODES {
            *self = Self::default();
            self.table(rows.context.task.resource.table.clone());
        }
        for record in records {
            let json = Scanner::new(&text[record.start..], record.len());
            let mut cursor = Cursor { rows, json, depth: 0 };
            self.record(&mut cursor)
                .map_err(|error| Fault { at: record.start + cursor.json.fault, error })?;
        }
        Ok(())
    }

    fn record(&mut self, cursor: &mut Cursor) -> Result<()> {
        let levels = cursor.rows.context.task.resource.nesting;
        let row = cursor.rows.open_root()?;
        self.fill(cursor, row, self.tables[0].top, levels, levels)?;
        cursor.json.finish()
    }

    /// Makes a row of a record or list element. `list_levels` is the budget if that is a list.
    #[inline(always)]
    fn fill(
        &mut self,
        cursor: &mut Cursor,
        row: Option<Row>,
        top: NodeId,
        levels: u32,
        list_levels: u32,
    ) -> Result<()> {
        let Some(mut row) = row else { return cursor.json.skip().map(drop) };
        match cursor.json.peek() {
            b'{' => self.object(cursor, &mut row, top, Budget::of_row(levels))?,
            other => {
                let (key, levels) =
                    if other == b'[' { ("list", list_levels) } else { ("value", levels) };
                let node = self.child(cursor.rows, top, key)?;
                self.value(cursor, &mut row, node, Budget::of_row(levels))?;
            }
        }
        cursor.rows.close(row)
    }

    fn object(
        &mut self,
        cursor: &mut Cursor,
        row: &mut Row,
        parent: NodeId,
        budget: Budget,
    ) -> Result<()> {
        cursor.descend()?;
        let mut previous = None;
        loop {
            let (start, &mut (ref lead, guess)) =
                (cursor.json.at, self.prediction(parent, previous));
            let node = if cursor.json.follows(lead) {
                guess
            } else if cursor.json.has_next(previous.is_none(), b'}')? {
                let node = self.child(cursor.rows, parent, cursor.json.key(&mut String::new())?)?;
                *self.prediction(parent, previous) = (cursor.json.lead_since(start), node);
                node
            } else {
                break;
            };
            self.value(cursor, row, node, budget)?;
            previous = Some(node);
        }
        cursor.depth -= 1;
        Ok(())
    }

    #[inline(always)]
    fn prediction(&mut self, parent: NodeId, previous: Option<NodeId>) -> &mut (Lead, NodeId) {
        match previous {
            Some(previous) => &mut self.nodes[previous].next,
            None => &mut self.nodes[parent].first,
        }
    }

    #[inline(always)]
    fn value(
        &mut self,
        cursor: &mut Cursor,
        row: &mut Row,
        node: NodeId,
        budget: Budget,
    ) -> Result<()> {
        let (Node { column, is_json, .. }, Cursor { rows, json, .. }) =
            (&mut self.nodes[node], &mut *cursor);
        match json.peek() {
            b'"' => rows.put(row, column, Value::Text(json.string(&mut self.scratch)?)),
            first @ (b't' | b'f') => {
                if first == b't' { json.word("true") } else { json.word("false") }?;
                rows.put(row, column, Value::Bool(first == b't'))
            }
            b'n' => json.word("null"),
            b'{' | b'[' if *is_json || budget.here == 0 => {
                rows.put(row, column, Value::Json(compact(json.skip()?, &mut self.scratch)?))
            }
            b'{' => self.object(cursor, row, node, Budget { here: budget.here - 1, ..budget }),
            b'[' => self.list(cursor, row, node, budget.row - 1),
            _ => match json.number()? {
                // Spelled out, so that each kind gets its own inlined conversion.
                Value::Int(int) => rows.put(row, column, Value::Int(int)),
                Value::Double(double, written) => {
                    rows.put(row, column, Value::Double(double, written))
                }
                other => rows.place(row, column, other),
            },
        }
    }

    fn list(
        &mut self,
        cursor: &mut Cursor,
        parent: &mut Row,
        node: NodeId,
        levels: u32,
    ) -> Result<()> {
        let start = cursor.json.at;
        if !cursor.json.has_next(true, b']')? {
            return Ok(());
        }
        cursor.descend()?;
        let table = match self.nodes[node].child_table {
            Some(table) => table,
            None => {
                let Node { table, column, .. } = &self.nodes[node];
                let table =
                    self.table(format!("{}__{}", self.tables[*table].slot.name, column.name));
                *self.nodes[node].child_table.insert(table)
            }
        };
        let is_repeat = self.tables[table].last_list.0 == parent.id;
        for position in 0.. {
            let Table { slot, top, .. } = &mut self.tables[table];
            let row =
                if is_repeat { None } else { cursor.rows.open_child(slot, parent, position)? };
            let top = *top;
            self.fill(cursor, row, top, levels, levels.saturating_sub(1))?;
            if !cursor.json.has_next(false, b']')? {
                break;
            }
        }
        cursor.depth -= 1;
        let Table { slot, last_list, .. } = &mut self.tables[table];
        let (_, earlier) = std::mem::replace(last_list, (parent.id, start..cursor.json.at));
        if is_repeat
            && compact(cursor.json.slice(earlier), &mut String::new())?
                != compact(cursor.json.since(start), &mut String::new())?
        {
            let problem = format!("one record gives the table `{}` two different lists", slot.name);
            return Err(Error::input(problem).with_hint(RENAME_ONE));
        }
        Ok(())
    }

    fn child(&mut self, rows: &Rows, parent: NodeId, key: &str) -> Result<NodeId> {
        let (id, Node { column, table, children, .. }) = (self.nodes.len(), &self.nodes[parent]);
        if let Some(&node) = children.get(key) {
            return Ok(node);
        }
        let name = rows.context.task.resource.naming.normalize(key);
        let name = if column.name.is_empty() { name } else { format!("{}__{name}", column.name) };
        let place = (self.tables[*table].slot.name.clone(), name);
        let is_json = rows.context.json_columns.contains(&place);
        let node =
            Node { column: Slot::of_key(place.1)?, is_json, table: *table, ..Node::default() };
        self.nodes[parent].children.insert(key.into(), id);
        self.nodes.push(node);
        Ok(id)
    }

    fn table(&mut self, name: String) -> usize {
        *self.table_ids.entry(name).or_insert_with_key(|name| {
            let (table, top) = (self.tables.len(), self.nodes.len());
            self.nodes.push(Node { table, ..Node::default() });
            self.tables.push(Table {
                slot: Slot::new(name.clone()),
                top,
                last_list: Default::default(),
            });
            table
        })
    }
}

impl Cursor<'_, '_, '_> {
    #[inline(always)]
    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            return Ok(());
        }
        let problem = format!("the record is nested more than {MAX_DEPTH} levels deep");
        Err(Error::input(problem).with_hint(KEEP_AS_JSON))
    }
}

//! Walks JSON records beside a trie of the keys seen so far, and builds no value tree.
//!
//! Each node knows its column and predicts the next key, so a name is normalised once for each
//! key, and the keys of a record of the usual shape are neither parsed nor hashed.

use std::ops::Range;

use foldhash::HashMap;

use super::ids::RowId;
use super::nest::Filled;
use super::place::{KEEP_AS_JSON, RENAME_ONE};
use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::format::Fault;
use crate::format::json::{Lead, Scanner, compact};
use crate::job::Take;
use crate::schema::{ELEMENT, Shape, Value, is_within};

const MAX_DEPTH: usize = 100;
/// Readers refuse a schema that is much deeper.
const MAX_NATIVE_DEPTH: usize = 24;
/// Keys that never make a column, such as ids with null values, must not pile up.
const MAX_NODES: usize = 100_000;

/// Stands in for the key of a list in a list, which adds nothing to a path.
const INNER_LIST: &str = "\0list";
/// Stands in for the key of a row that is no object.
const SCALAR: &str = "\0value";

type NodeId = usize;

#[derive(Default)]
pub struct JsonWalker {
    nodes: Vec<Node>,
    tables: Vec<Table>,
    table_ids: HashMap<String, usize>,
    scratch: String,
    /// Strings may stand for any type, as in XML.
    pub has_cells: bool,
}

/// A key at some path, or with an empty column name the top of a table's rows.
#[derive(Default)]
struct Node {
    column: Slot,
    /// The keys from the top of the record to here.
    path: String,
    /// The same as the source spells it, such as `lineItems[].sku`.
    origin: String,
    take: Take,
    /// Its objects and lists are not flattened, and make no child table.
    is_whole: bool,
    /// It lies inside a native struct or array.
    is_inner: bool,
    /// The keys that came first inside this one, and right after it, last time.
    first: (Lead, NodeId),
    next: (Lead, NodeId),
    table: usize,
    /// The nodes below it for a child table and for each [`Shape`], or 0 until they are needed.
    top: NodeId,
    inner: [NodeId; 2],
    children: HashMap<Box<str>, NodeId>,
}

struct Table {
    slot: Slot,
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
            *self = Self { has_cells: self.has_cells, ..Self::default() };
            self.top(rows.context.task.resource.table.clone(), String::new(), String::new());
        }
        for record in records {
            let mut start = record.start;
            while start < record.end {
                let json = Scanner::new(&text[start..], record.end - start);
                let mut cursor = Cursor { rows, json, depth: 0 };
                self.record(&mut cursor, start)
                    .map_err(|error| Fault { at: start + cursor.json.fault, error })?;
                let end = start + cursor.json.at;
                rows.end_record(start, || text[start..end].trim().to_owned());
                start = end;
            }
        }
        Ok(())
    }

    pub fn has_met(&self, column: &str) -> bool {
        self.nodes
            .iter()
            .any(|node| node.table == 0 && !node.is_inner && node.column.name == column)
    }

    fn record(&mut self, cursor: &mut Cursor, at: usize) -> Result<()> {
        let levels = cursor.rows.context.task.resource.nesting;
        let row = cursor.rows.open_root(at)?;
        self.fill(cursor, row, 0, levels, levels)?;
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
                    if other == b'[' { (INNER_LIST, list_levels) } else { (SCALAR, levels) };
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
        let (Node { column, is_whole, take, .. }, Cursor { rows, json, .. }) =
            (&mut self.nodes[node], &mut *cursor);
        match json.peek() {
            first if *take != Take::All && (*take == Take::Nothing || !b"{[".contains(&first)) => {
                json.skip().map(drop)
            }
            b'"' if self.has_cells => {
                rows.put(row, column, Value::Cell(json.string(&mut self.scratch)?))
            }
            b'"' => rows.put(row, column, Value::Text(json.string(&mut self.scratch)?)),
            first @ (b't' | b'f') => {
                if first == b't' { json.word("true") } else { json.word("false") }?;
                rows.put(row, column, Value::Bool(first == b't'))
            }
            b'n' => json.word("null"),
            b'{' | b'[' if *is_whole || budget.here == 0 => self.whole(cursor, row, node, budget),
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
        if self.nodes[node].top == 0 {
            let Node { table, column, path, origin, .. } = &self.nodes[node];
            let derived = cursor
                .rows
                .context
                .task
                .resource
                .transform
                .iter()
                .flat_map(|transform| transform.derived());
            if let Some(name) = derived.into_iter().find(|name| is_within(name, path)) {
                return Err(Error::input(format!("`derive.{name}` lies in the list `{path}`, and `derive` fills only the root table"))
                    .with_hint("leave the value out with `exclude`"));
            }
            let name = format!("{}__{}", self.tables[*table].slot.name, column.name);
            self.nodes[node].top = self.top(name, path.clone(), format!("{origin}[]"));
        }
        let top = self.nodes[node].top;
        let table = self.nodes[top].table;
        let is_repeat = self.tables[table].last_list.0 == parent.id;
        for position in 0.. {
            let slot = &mut self.tables[table].slot;
            let row =
                if is_repeat { None } else { cursor.rows.open_child(slot, parent, position)? };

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

    /// Stores an object or list in one column: as a struct or array if it can, else as JSON text.
    fn whole(
        &mut self,
        cursor: &mut Cursor,
        row: &mut Row,
        node: NodeId,
        budget: Budget,
    ) -> Result<()> {
        let shape = if cursor.json.peek() == b'[' { Shape::List } else { Shape::Struct };
        let resource = cursor.rows.context.task.resource;
        let may_create =
            (resource.is_native || cursor.rows.context.is_preview || self.nodes[node].is_inner)
                && budget.here > 0
                && cursor.depth < MAX_NATIVE_DEPTH;
        let (start, budget) = (cursor.json.at, Budget::of_row(budget.here.saturating_sub(1)));
        while let Some(mut nest) =
            cursor.rows.open_nest(row, &mut self.nodes[node].column, shape, may_create)?
        {
            let inner = self.inner(node, shape);
            if shape == Shape::Struct {
                let mut part = cursor.rows.open_part(&nest);
                self.object(cursor, &mut part, inner, budget)?;
                cursor.rows.close_part(row, &mut nest, part)?;
            } else {
                cursor.descend()?;
                let mut is_first = true;
                while cursor.json.has_next(std::mem::take(&mut is_first), b']')? {
                    let mut part = cursor.rows.open_part(&nest);
                    self.value(cursor, &mut part, inner, budget)?;
                    cursor.rows.close_part(row, &mut nest, part)?;
                }
                cursor.depth -= 1;
            }
            let filled = cursor.rows.close_nest(row, nest);
            if filled == Filled::Done {
                return Ok(());
            }
            cursor.json.at = start;
            if filled == Filled::Misfit {
                break;
            }
        }
        let Node { column, path, .. } = &mut self.nodes[node];
        resource.choice.check_whole(path)?;
        cursor.rows.put(row, column, Value::Json(compact(cursor.json.skip()?, &mut self.scratch)?))
    }

    /// The node above a struct's fields, or of an array's elements.
    fn inner(&mut self, owner: NodeId, shape: Shape) -> NodeId {
        if self.nodes[owner].inner[shape as usize] == 0 {
            let Node { path, take, .. } = &self.nodes[owner];
            let column = Slot::new(if shape == Shape::List { ELEMENT } else { "" }.to_owned());
            let node = Node {
                column,
                path: path.clone(),
                take: *take,
                is_whole: true,
                is_inner: true,
                ..Node::default()
            };
            self.nodes[owner].inner[shape as usize] = self.nodes.len();
            self.nodes.push(node);
        }
        self.nodes[owner].inner[shape as usize]
    }

    fn child(&mut self, rows: &Rows, parent: NodeId, key: &str) -> Result<NodeId> {
        let (id, above) = (self.nodes.len(), &self.nodes[parent]);
        if let Some(&node) = above.children.get(key) {
            return Ok(node);
        }
        let (resource, &Node { table, is_inner, .. }) = (rows.context.task.resource, above);
        let own = match key {
            INNER_LIST | SCALAR => key[1..].to_owned(),
            _ => resource.naming.normalize(key),
        };
        let below =
            |outer: &str| if outer.is_empty() { own.clone() } else { format!("{outer}__{own}") };
        let path = if key == INNER_LIST { above.path.clone() } else { below(&above.path) };
        let name = resource
            .choice
            .new_name(&path)
            .filter(|_| key != INNER_LIST)
            .unwrap_or_else(|| below(&above.column.name));
        let (take, place) =
            (resource.choice.meet(&path), (self.tables[table].slot.name.clone(), name));
        let is_whole =
            resource.is_native || is_inner || rows.context.whole_columns.contains(&place);
        let origin = match key {
            INNER_LIST | SCALAR if !above.origin.is_empty() => above.origin.clone(),
            INNER_LIST | SCALAR => "$".to_owned(),
            _ if above.origin.is_empty() => key.to_owned(),
            _ => format!("{}.{key}", above.origin),
        };
        let column = if is_inner || take == Take::Nothing {
            Slot::new(place.1)
        } else {
            Slot::of_key(place.1, origin.clone(), resource)?
        };
        self.nodes[parent].children.insert(key.into(), id);
        self.nodes.push(Node {
            column,
            path,
            origin,
            take,
            is_whole,
            is_inner,
            table,
            ..Node::default()
        });
        Ok(id)
    }

    /// Adds a node above the keys of a table's rows.
    fn top(&mut self, table: String, path: String, origin: String) -> NodeId {
        let table = self.table(table);
        self.nodes.push(Node { table, path, origin, ..Node::default() });
        self.nodes.len() - 1
    }

    fn table(&mut self, name: String) -> usize {
        *self.table_ids.entry(name).or_insert_with_key(|name| {
            self.tables
                .push(Table { slot: Slot::new(name.clone()), last_list: Default::default() });
            self.tables.len() - 1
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

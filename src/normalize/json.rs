//! Walks JSON records beside a trie of the keys seen so far, and builds no value tree.
//!
//! Each node knows its column and predicts the next key, so a name is normalised once for each
//! key and a record of the usual shape needs no hashing.

use std::ops::Range;

use foldhash::HashMap;
use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};

use super::ids::RowId;
use super::place::{KEEP_AS_JSON, RENAME_ONE};
use super::rows::{Row, Rows, Slot};
use crate::error::{Error, Result};
use crate::format::{Fault, find_any};
use crate::schema::{Value, number};

const MAX_DEPTH: usize = 100;
/// Keys that never make a column, such as ids with null values, must not pile up.
const MAX_NODES: usize = 100_000;

type NodeId = usize;

#[derive(Default)]
pub struct JsonWalker {
    nodes: Vec<Node>,
    tables: Vec<Table>,
    table_ids: HashMap<String, usize>,
    tape: Vec<u8>,
    compact: String,
}

/// A key at some path, or with an empty column name the top of a table's rows.
#[derive(Default)]
struct Node {
    /// As written, escapes and all.
    key: Box<[u8]>,
    column: Slot,
    is_json: bool,
    /// The keys that came first inside this one, and right after it, last time.
    first: NodeId,
    next: NodeId,
    table: usize,
    child_table: Option<usize>,
    children: HashMap<Box<[u8]>, NodeId>,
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
    text: &'j str,
    jiter: Jiter<'j>,
    depth: usize,
    /// Where the parser found the text malformed.
    fault: usize,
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

/// A parser error becomes ours, and leaves its place in the cursor.
macro_rules! parse {
    ($cursor:ident . $($call:tt)*) => {
        match $cursor.jiter.$($call)* {
            Ok(parsed) => parsed,
            Err(error) => return Err(malformed(&error, &mut $cursor.fault)),
        }
    };
}

impl JsonWalker {
    pub fn lines(&mut self, rows: &mut Rows, text: &str) -> Result<(), Fault> {
        let mut start = 0;
        let ends = memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).chain([text.len()]);
        let lines = ends.map(|end| std::mem::replace(&mut start, end + 1)..end);
        self.records(
            rows,
            text,
            lines.filter(|line| !text[line.clone()].trim_ascii_start().is_empty()),
        )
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
            let (at, text) = (record.start, &text[record]);
            let jiter = Jiter::with_tape(text.as_bytes(), std::mem::take(&mut self.tape))
                .with_allow_inf_nan();
            let mut cursor = Cursor { rows, text, jiter, depth: 0, fault: 0 };
            self.record(&mut cursor).map_err(|error| Fault { at: at + cursor.fault, error })?;
            self.tape = cursor.jiter.into_tape();
        }
        Ok(())
    }

    fn record(&mut self, cursor: &mut Cursor) -> Result<()> {
        let peek = parse!(cursor.peek());
        let levels = cursor.rows.context.task.resource.nesting;
        let row = cursor.rows.open_root()?;
        self.fill(cursor, row, self.tables[0].top, peek, levels, levels)?;
        parse!(cursor.finish());
        Ok(())
    }

    /// Makes a row of a record or list element. `list_levels` is the budget if that is a list.
    #[inline(always)]
    fn fill(
        &mut self,
        cursor: &mut Cursor,
        row: Option<Row>,
        top: NodeId,
        peek: Peek,
        levels: u32,
        list_levels: u32,
    ) -> Result<()> {
        let Some(mut row) = row else {
            parse!(cursor.known_skip(peek));
            return Ok(());
        };
        if peek == Peek::Object {
            self.object(cursor, &mut row, top, Budget::of_row(levels))?;
        } else {
            let (key, levels): (&[u8], _) =
                if peek == Peek::Array { (b"list", list_levels) } else { (b"value", levels) };
            let node = self.child(cursor.rows, top, None, key)?;
            self.value(cursor, &mut row, node, peek, Budget::of_row(levels))?;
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
        let mut key = parse!(cursor.next_object_bytes());
        while let Some(found) = key {
            let node = self.child(cursor.rows, parent, previous, found)?;
            let peek = parse!(cursor.peek());
            self.value(cursor, row, node, peek, budget)?;
            previous = Some(node);
            key = parse!(cursor.next_key_bytes());
        }
        cursor.depth -= 1;
        Ok(())
    }

    #[inline(always)]
    fn value(
        &mut self,
        cursor: &mut Cursor,
        row: &mut Row,
        node: NodeId,
        peek: Peek,
        budget: Budget,
    ) -> Result<()> {
        let Node { column, is_json, .. } = &mut self.nodes[node];
        match peek {
            Peek::String => {
                let text = parse!(cursor.known_str());
                cursor.rows.put(row, column, Value::Text(text))
            }
            Peek::True | Peek::False => {
                let truth = parse!(cursor.known_bool(peek));
                cursor.rows.put(row, column, Value::Bool(truth))
            }
            Peek::Null => Ok(parse!(cursor.known_null())),
            Peek::Object | Peek::Array if *is_json || budget.here == 0 => {
                let source = cursor.skip(peek)?;
                cursor.rows.put(row, column, Value::Json(compact(source, &mut self.compact)?))
            }
            Peek::Object => {
                self.object(cursor, row, node, Budget { here: budget.here - 1, ..budget })
            }
            Peek::Array => self.list(cursor, row, node, budget.row - 1),
            _ => {
                let start = cursor.jiter.current_index();
                match cursor.jiter.known_number(peek) {
                    Ok(NumberAny::Int(NumberInt::Int(int))) => {
                        cursor.rows.put(row, column, Value::Int(int))
                    }
                    Ok(NumberAny::Float(double)) if double.is_normal() => {
                        let written = &cursor.text[start..cursor.jiter.current_index()];
                        cursor.rows.put(row, column, Value::Double(double, written))
                    }
                    parsed => {
                        let value = cursor.unusual_number(peek, start, parsed.ok())?;
                        cursor.rows.put(row, column, value)
                    }
                }
            }
        }
    }

    fn list(
        &mut self,
        cursor: &mut Cursor,
        parent: &mut Row,
        node: NodeId,
        levels: u32,
    ) -> Result<()> {
        let start = cursor.jiter.current_index();
        let mut element = parse!(cursor.known_array());
        if element.is_none() {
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
        let mut position = 0;
        while let Some(peek) = element {
            let Table { slot, top, .. } = &mut self.tables[table];
            let (row, top) = (
                if is_repeat { None } else { cursor.rows.open_child(slot, parent, position)? },
                *top,
            );
            self.fill(cursor, row, top, peek, levels, levels.saturating_sub(1))?;
            position += 1;
            element = parse!(cursor.array_step());
        }
        cursor.depth -= 1;
        let list = start..cursor.jiter.current_index();
        let Table { slot, last_list, .. } = &mut self.tables[table];
        let (_, earlier) = std::mem::replace(last_list, (parent.id, list.clone()));
        if is_repeat
            && compact(&cursor.text[earlier], &mut String::new())?
                != compact(&cursor.text[list], &mut String::new())?
        {
            let problem = format!("one record gives the table `{}` two different lists", slot.name);
            return Err(Error::input(problem).with_hint(RENAME_ONE));
        }
        Ok(())
    }

    #[inline(always)]
    fn child(
        &mut self,
        rows: &Rows,
        parent: NodeId,
        previous: Option<NodeId>,
        key: &[u8],
    ) -> Result<NodeId> {
        let guess = previous.map_or(self.nodes[parent].first, |previous| self.nodes[previous].next);
        if guess != 0 && *self.nodes[guess].key == *key {
            return Ok(guess);
        }
        let node = match self.nodes[parent].children.get(key) {
            Some(&node) => node,
            None => self.add_child(rows, parent, key)?,
        };
        match previous {
            Some(previous) => self.nodes[previous].next = node,
            None => self.nodes[parent].first = node,
        }
        Ok(node)
    }

    #[cold]
    fn add_child(&mut self, rows: &Rows, parent: NodeId, key: &[u8]) -> Result<NodeId> {
        let name: String = serde_json::from_slice(&[b"\"", key, b"\""].concat())
            .map_err(|_| Error::input("malformed JSON: a key has an invalid escape"))?;
        let name = rows.context.task.resource.naming.normalize(&name);
        let (id, Node { column, table, .. }) = (self.nodes.len(), &self.nodes[parent]);
        let name = if column.name.is_empty() { name } else { format!("{}__{name}", column.name) };
        let is_json = rows
            .context
            .json_columns
            .contains(&(self.tables[*table].slot.name.clone(), name.clone()));
        let node = Node {
            key: key.into(),
            column: Slot::of_key(name)?,
            is_json,
            table: *table,
            ..Node::default()
        };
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

impl<'j> Cursor<'_, '_, 'j> {
    #[inline(always)]
    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        match self.depth {
            ..=MAX_DEPTH => Ok(()),
            _ => {
                Err(Error::input(format!("the record is nested more than {MAX_DEPTH} levels deep"))
                    .with_hint(KEEP_AS_JSON))
            }
        }
    }

    fn skip(&mut self, peek: Peek) -> Result<&'j str> {
        let start = self.jiter.current_index();
        parse!(self.known_skip(peek));
        Ok(&self.text[start..self.jiter.current_index()])
    }

    /// Zero, NaN and infinity are doubles. A number that no column type holds stays text.
    fn unusual_number(
        &mut self,
        peek: Peek,
        start: usize,
        parsed: Option<NumberAny>,
    ) -> Result<Value<'j>> {
        if parsed.is_none() {
            if !peek.is_num() {
                self.fault = start;
                return Err(Error::input("malformed JSON: expected a value"));
            }
            parse!(self.known_number_bytes(peek));
        }
        let written = &self.text[start..self.jiter.current_index()];
        Ok(match (number::parse(written, false), parsed) {
            (Some(number::Number::Int(int)), _) => Value::Int(int),
            (Some(number::Number::Double(double)), _) => Value::Double(double, written),
            (None, Some(NumberAny::Float(double))) if written.ends_with(['N', 'y']) => {
                Value::Double(double, written)
            }
            (None, _) => Value::Text(written),
        })
    }
}

#[cold]
fn malformed(error: &JiterError, fault: &mut usize) -> Error {
    *fault = error.index;
    Error::input(
        format!("malformed JSON: {}", error.error_type)
            .replace("EOF while parsing", "the record ends inside"),
    )
}

/// Well-formed JSON without white space, and with one spelling for each string.
fn compact<'a>(source: &'a str, buffer: &'a mut String) -> Result<&'a str> {
    const SPECIAL: [u8; 5] = [b'\\', b' ', b'\t', b'\r', b'\n'];
    let bytes = source.as_bytes();
    if find_any(bytes, 0, SPECIAL) == bytes.len() {
        return Ok(source);
    }
    buffer.clear();
    let mut at = 0;
    while at < bytes.len() {
        let open = find_any(bytes, at, [b'"', b' ', b'\t', b'\r', b'\n']);
        buffer.push_str(&source[at..open]);
        at = open + 1;
        if bytes.get(open) == Some(&b'"') {
            let first = find_any(bytes, at, [b'"', b'\\']);
            let mut close = first;
            while bytes.get(close) == Some(&b'\\') {
                close = find_any(bytes, close + 2, [b'"', b'\\']);
            }
            at = close + 1;
            let string = &source[open..at];
            match (close != first).then(|| serde_json::from_str::<String>(string).ok()).flatten() {
                Some(unescaped) => buffer.push_str(&serde_json::to_string(&unescaped)?),
                None => buffer.push_str(string),
            }
        }
    }
    Ok(buffer)
}

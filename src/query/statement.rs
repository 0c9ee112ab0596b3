//! Parses a query, with `VERSION AS OF` and `TIMESTAMP AS OF` after a table's name.

use std::collections::HashMap;
use std::ops::ControlFlow;

use chrono::DateTime;
use datafusion::sql::sqlparser::ast::{
    self, Ident, ObjectNamePart, SetExpr, SetOperator, SetQuantifier, TableAlias, TableFactor,
    VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::destination::AsOf;
use crate::error::{Error, Result};
use crate::job::sql_tokens;
use crate::schema::{ColumnType, Point};

const MAX_BYTES: usize = 1 << 20;

/// Each name that stands for an earlier version of a table, with that table.
pub type Versions = HashMap<String, (String, AsOf)>;

pub enum Parsed {
    Rows(Box<ast::Statement>, Versions),
    /// The columns of this query.
    Describe(String),
    ShowTables,
}

pub fn not_a_query() -> Error {
    Error::usage("a query only reads")
        .with_hint("give one SELECT, EXPLAIN, DESCRIBE or SHOW TABLES; to store a result, use a `query` source or --output")
}

pub fn parse(sql: &str) -> Result<Parsed> {
    if sql.len() > MAX_BYTES {
        return Err(Error::usage(format!("the query is longer than {MAX_BYTES} bytes")));
    }
    let mut tokens = sql_tokens(sql)?;
    let versions = name_versions(&mut tokens)?;
    let statements =
        Parser::new(&GenericDialect).with_tokens_with_locations(tokens).parse_statements();
    let [mut statement] =
        statements.map_err(Error::usage)?.try_into().map_err(|_| not_a_query())?;
    match statement {
        ast::Statement::ShowTables { .. } => return Ok(Parsed::ShowTables),
        ast::Statement::ExplainTable { table_name, .. } => {
            return Ok(Parsed::Describe(format!("SELECT * FROM {table_name}")));
        }
        ast::Statement::Query(_) | ast::Statement::Explain { .. } => {}
        _ => return Err(not_a_query()),
    }
    if statement.visit(&mut Aliases(&versions)).is_break() {
        return Err(Error::usage("EXCEPT ALL and INTERSECT ALL are not supported")
            .with_hint("drop ALL, or compare the counts of a GROUP BY"));
    }
    Ok(Parsed::Rows(statement.into(), versions))
}

/// Turns `orders VERSION AS OF 3` into one name. The dialects that know the clause read "x" as text.
fn name_versions(tokens: &mut Vec<TokenWithSpan>) -> Result<Versions> {
    let (mut versions, mut at) = (HashMap::new(), 0);
    while let Some(window) = tokens.get(at..at + 5) {
        let keyword = |at: usize| {
            if let Token::Word(word) = &window[at].token {
                word.keyword
            } else {
                Keyword::NoKeyword
            }
        };
        if let (
            Token::Word(name),
            Keyword::VERSION | Keyword::TIMESTAMP,
            Keyword::AS,
            Keyword::OF,
        ) = (&window[0].token, keyword(1), keyword(2), keyword(3))
        {
            let as_of = match (keyword(1), &window[4].token) {
                (Keyword::VERSION, Token::Number(version, _)) => {
                    version.parse().ok().map(AsOf::Version)
                }
                (Keyword::TIMESTAMP, Token::SingleQuotedString(time)) => {
                    match Point::parse(time, &ColumnType::Timestamp) {
                        Some(Point::Time(micros)) => {
                            DateTime::from_timestamp_micros(micros).map(AsOf::Time)
                        }
                        _ => None,
                    }
                }
                _ => None,
            };
            let as_of = as_of.ok_or_else(|| {
                Error::usage(format!("{} is no version or time", window[4].token))
                    .with_hint("write VERSION AS OF 3, or TIMESTAMP AS OF '2027-01-31 12:00:00'")
            })?;
            let table = if name.quote_style.is_some() {
                name.value.clone()
            } else {
                name.value.to_ascii_lowercase()
            };
            let versioned = format!("{table}@{}", window[4].token);
            tokens[at].token = Token::make_word(&versioned, Some('"'));
            tokens.drain(at + 1..at + 5);
            versions.insert(versioned, (table, as_of));
        }
        at += 1;
    }
    Ok(versions)
}

/// Lets a query call an earlier version by its table's name.
struct Aliases<'a>(&'a Versions);

impl VisitorMut for Aliases<'_> {
    type Break = ();

    /// The engine would take these for their forms that ignore how often a row occurs.
    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        let mut parts = vec![&*query.body];
        while let Some(part) = parts.pop() {
            if let SetExpr::SetOperation { op, set_quantifier, left, right } = part {
                if *op != SetOperator::Union && *set_quantifier == SetQuantifier::All {
                    return ControlFlow::Break(());
                }
                parts.extend([&**left, &**right]);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias: alias @ None, .. } = factor
            && let Some(ObjectNamePart::Identifier(last)) = name.0.last()
            && let Some((table, _)) = self.0.get(&last.value)
        {
            let name = Ident::with_quote('"', table);
            *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }
}

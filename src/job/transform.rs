//! A resource's `filter` and `derive`: SQL expressions over the columns of a record.

use super::ResourceKeys;
use crate::error::{At, Error, Result};
use crate::schema::{Naming, is_within};

#[derive(Debug)]
pub struct Transform {
    pub filter: Option<Formula>,
    pub derive: Vec<(String, Formula)>,
    /// The columns that any of them reads.
    pub inputs: Vec<String>,
}

#[derive(Debug)]
pub struct Formula {
    /// With each column named as the table names it.
    pub sql: String,
    pub inputs: Vec<String>,
}

impl Transform {
    pub(super) fn new(keys: &ResourceKeys) -> Result<Option<Self>> {
        let filter =
            keys.filter.as_ref().map(|sql| Formula::parse(sql, keys.naming).at("`filter`"));
        let (filter, mut derive) = (filter.transpose()?, Vec::<(String, Formula)>::new());
        for (name, sql) in &keys.derive {
            let column = keys.naming.normalize(name);
            if derive.iter().any(|(other, _)| *other == column) {
                return Err(Error::usage(format!("`derive` names `{column}` twice")));
            }
            derive.push((column, Formula::parse(sql, keys.naming).at(format!("`derive.{name}`"))?));
        }
        let formulas = filter.iter().chain(derive.iter().map(|(_, formula)| formula));
        let mut inputs = Vec::from_iter(formulas.flat_map(|formula| formula.inputs.clone()));
        inputs.sort();
        inputs.dedup();
        let outer =
            |inner: &String| inputs.iter().find(|outer| inner != *outer && is_within(inner, outer));
        if let Some((inner, outer)) = inputs.iter().find_map(|inner| Some((inner, outer(inner)?))) {
            return Err(Error::usage(format!(
                "`filter` and `derive` read both `{outer}` and `{inner}`"
            ))
            .with_hint(format!("write the latter as {}", inner.replace("__", "."))));
        }
        Ok((filter.is_some() || !derive.is_empty()).then_some(Self { filter, derive, inputs }))
    }

    pub fn derived(&self) -> impl Iterator<Item = &str> {
        self.derive.iter().map(|(column, _)| column.as_str())
    }

    /// Whether it reads this column, or a value inside it.
    pub fn reads(&self, column: &str) -> bool {
        self.inputs.iter().any(|input| is_within(input, column))
    }
}

impl Formula {
    #[cfg(not(feature = "sql"))]
    fn parse(_: &str, _: Naming) -> Result<Self> {
        Err(Error::without_sql())
    }

    #[cfg(feature = "sql")]
    fn parse(sql: &str, naming: Naming) -> Result<Self> {
        use std::ops::ControlFlow::{Break, Continue};

        use datafusion::sql::sqlparser::ast::{Expr, visit_expressions_mut};
        use datafusion::sql::sqlparser::dialect::GenericDialect;
        use datafusion::sql::sqlparser::parser::Parser;
        use datafusion::sql::sqlparser::tokenizer::Token;

        let mut parser = Parser::new(&GenericDialect).try_with_sql(sql).map_err(Error::usage)?;
        let mut expression = parser.parse_expr().map_err(Error::usage)?;
        parser.expect_token(&Token::EOF).map_err(Error::usage)?;
        let mut inputs = Vec::new();
        let flow = visit_expressions_mut(&mut expression, |part| {
            let path = match part {
                Expr::Identifier(name) => std::slice::from_mut(name),
                Expr::CompoundIdentifier(names) => &mut names[..],
                Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                    return Break(());
                }
                _ => return Continue(()),
            };
            for name in path.iter_mut() {
                (name.value, name.quote_style) = (naming.normalize(&name.value), Some('"'));
            }
            inputs.extend(path.first().map(|name| name.value.clone()));
            Continue(())
        });
        if flow.is_break() {
            return Err(Error::usage("it sees one record at a time, so it cannot hold a query")
                .with_hint("use a `query` source"));
        }
        Ok(Self { sql: expression.to_string(), inputs })
    }
}

//! One SQL expression of `filter` or `derive`, and the columns that it reads.

use crate::error::{Error, Result};
use crate::schema::Naming;

#[derive(Debug)]
pub struct Formula {
    /// With each column named as the table names it.
    pub sql: String,
    /// One for each time that a column is named.
    pub inputs: Vec<(String, Use)>,
}

/// What an expression asks of a column's type, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It takes the value as text, or only asks whether there is one.
    Text,
    /// It converts the value itself.
    Cast,
    Typed,
}

impl Formula {
    pub fn use_of(&self, column: &str) -> Option<Use> {
        self.inputs.iter().filter(|(name, _)| name == column).map(|(_, own)| *own).max()
    }

    #[cfg(not(feature = "sql"))]
    pub(super) fn parse(_: &str, _: Naming) -> Result<Self> {
        Err(Error::without_sql())
    }
}

#[cfg(feature = "sql")]
pub use parser::sql_tokens;

#[cfg(feature = "sql")]
mod parser {
    use std::ops::ControlFlow::{self, Break, Continue};

    use datafusion::sql::sqlparser::ast::{
        BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, VisitMut,
        VisitorMut,
    };
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::keywords::Keyword;
    use datafusion::sql::sqlparser::parser::Parser;
    use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

    use super::{Error, Formula, Naming, Result, Use};

    /// Their first argument is text.
    const ON_TEXT: [&str; 18] = [
        "md5",
        "sha224",
        "sha256",
        "sha384",
        "sha512",
        "digest",
        "lower",
        "upper",
        "btrim",
        "ltrim",
        "rtrim",
        "lpad",
        "rpad",
        "left",
        "right",
        "replace",
        "regexp_replace",
        "split_part",
    ];

    struct Reader {
        naming: Naming,
        inputs: Vec<(String, Use)>,
        /// The expressions whose parent has said how it uses them.
        uses: Vec<(*const Expr, Use)>,
    }

    /// Without spaces and comments. `user` is a column here, and not a function.
    pub fn sql_tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
        let mut tokens =
            Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(Error::usage)?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        for TokenWithSpan { token, .. } in &mut tokens {
            if matches!(token, Token::Word(word) if word.keyword == Keyword::USER) {
                *token = Token::make_word("user", Some('"'));
            }
        }
        Ok(tokens)
    }

    impl Formula {
        pub(in crate::job) fn parse(sql: &str, naming: Naming) -> Result<Self> {
            let tokens = sql_tokens(sql)?;
            let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
            let mut expression = parser.parse_expr().map_err(Error::usage)?;
            parser.expect_token(&Token::EOF).map_err(Error::usage)?;
            let mut reader = Reader { naming, inputs: Vec::new(), uses: Vec::new() };
            if expression.visit(&mut reader).is_break() {
                return Err(Error::usage(
                    "it sees one record at a time, so it cannot hold a query",
                )
                .with_hint("use a `query` source"));
            }
            Ok(Self { sql: expression.to_string(), inputs: reader.inputs })
        }
    }

    impl VisitorMut for Reader {
        type Break = ();

        fn pre_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<()> {
            let own = self
                .uses
                .iter()
                .find(|(own, _)| std::ptr::eq(*own, part))
                .map_or(Use::Typed, |(_, own)| *own);
            let (operands, asked) = operands(part);
            self.uses
                .extend(operands.into_iter().map(|operand| (std::ptr::from_ref(operand), asked)));
            let (path, own) = match part {
                Expr::Identifier(name) => (std::slice::from_mut(name), own),
                Expr::CompoundIdentifier(names) => (&mut names[..], Use::Typed),
                Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                    return Break(());
                }
                _ => return Continue(()),
            };
            for name in path.iter_mut() {
                (name.value, name.quote_style) = (self.naming.normalize(&name.value), Some('"'));
            }
            self.inputs.extend(path.first().map(|name| (name.value.clone(), own)));
            Continue(())
        }
    }

    /// Those of which an expression asks less than a type.
    fn operands(part: &Expr) -> (Vec<&Expr>, Use) {
        let operands: Vec<&Expr> = match part {
            Expr::Cast {
                expr,
                data_type: DataType::Varchar(_) | DataType::Text | DataType::String(_),
                ..
            }
            | Expr::IsNull(expr)
            | Expr::IsNotNull(expr)
            | Expr::Like { expr, .. }
            | Expr::ILike { expr, .. }
            | Expr::Trim { expr, .. }
            | Expr::Substring { expr, .. } => vec![expr],
            Expr::Cast { expr, .. } => return (vec![expr], Use::Cast),
            Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => vec![left, right],
            Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
                let name = call.name.to_string().to_lowercase();
                let count = if name.starts_with("concat") {
                    usize::MAX
                } else {
                    usize::from(ON_TEXT.contains(&&*name))
                };
                let plain = |argument| {
                    if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref own)) = argument {
                        Some(own)
                    } else {
                        None
                    }
                };
                list.args.iter().take(count).filter_map(plain).collect()
            }
            _ => Vec::new(),
        };
        (operands, Use::Text)
    }
}

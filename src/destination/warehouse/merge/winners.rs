//! Reduces the package's root rows to those that count, each with its digest and whether it deletes.

use super::{Merge, Pairing, Side, first_of};
use crate::destination::warehouse::dialect::list;
use crate::destination::warehouse::target::ORDER;
use crate::error::Result;
use crate::schema::{ColumnType, is_variant_of};

impl Merge<'_> {
    pub(super) fn find_winners(&self) -> Result<()> {
        let Self { rules, staged, winners, .. } = self;
        let mut rows = staged.clone();
        if !rules.primary_key.is_empty() && rules.primary_key.iter().all(|name| self.has(name)) {
            let (key, order) = (
                list(&rules.primary_key, |name| self.of("_new", name)),
                if rules.keeps_least { "ASC" } else { "DESC" },
            );
            let sort = rules.dedup_sort.as_ref().filter(|name| self.has(name));
            let sort = sort
                .map_or_default(|name| format!("{} {order} NULLS LAST, ", self.of("_new", name)));
            rows = format!(
                "(SELECT * FROM {staged} AS _new {})",
                first_of(&key, &format!("{sort}{ORDER} DESC"))
            );
        }
        if self.compares {
            self.children.add_up(Side::New, None)?;
        }
        let (content, join) = self.content("_new", Side::New);
        let distinct = match self.pairing == Pairing::Versions {
            true => first_of("_freshet_content, _freshet_dead", &format!("{ORDER} DESC")),
            false => String::new(),
        };
        let sql = format!(
            "CREATE TEMPORARY TABLE {winners} AS SELECT * FROM \
             (SELECT _new.*, {} AS _freshet_dead, {content} AS _freshet_content FROM {rows} AS _new {join}) AS _all {distinct}",
            self.is_tombstone()
        );
        self.session.run(&sql).map(drop)
    }

    fn is_tombstone(&self) -> String {
        let columns = &self.root.columns;
        let Some(marker) =
            columns.iter().find(|column| Some(&column.name) == self.rules.hard_delete.as_ref())
        else {
            return "FALSE".to_owned();
        };
        if marker.data_type == ColumnType::Bool {
            return format!("COALESCE({}, FALSE)", self.of("_new", &marker.name));
        }
        let markers = columns
            .iter()
            .filter(|column| is_variant_of(&column.name, &marker.name))
            .chain([marker]);
        format!(
            "({})",
            Vec::from_iter(
                markers.map(|column| format!("{} IS NOT NULL", self.of("_new", &column.name)))
            )
            .join(" OR ")
        )
    }
}

//! Turns source keys into column and table names.

use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

use super::ColumnType;

const VARIANT_MARK: &str = "__v_";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    /// Letters of every script stay.
    #[default]
    Unicode,
    /// Only ASCII letters stay, as in dlt.
    Dlt,
}

impl Naming {
    pub fn normalize(self, name: &str) -> String {
        let parts = name.split("__").map(str::trim).filter(|part| !part.is_empty());
        let parts: Vec<String> = parts.map(|part| self.normalize_part(part)).collect();
        if parts.is_empty() { "_empty".to_owned() } else { parts.join("__") }
    }

    /// For keys that a job joins with dots.
    pub fn normalize_path(self, name: &str) -> String {
        self.normalize(&name.replace('.', "__"))
    }

    /// `a.b` may be one key, or a key inside another.
    pub fn paths(self, name: &str) -> [String; 2] {
        [self.normalize(name), self.normalize_path(name)]
    }

    fn normalize_part(self, part: &str) -> String {
        let letters = self.spell_symbols(part);
        let mut snake = String::new();
        for (at, &letter) in letters.iter().enumerate() {
            let before = at.checked_sub(1).map(|before| letters[before]);
            let starts_word = match before {
                None => is_digit(letter),
                Some(before) => {
                    let lower_follows = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
                    letter.is_uppercase()
                        && (before.is_lowercase() || is_digit(before) || lower_follows)
                }
            };
            if starts_word {
                snake.push('_');
            }
            snake.push(letter);
        }
        let snake = snake.to_lowercase();
        let stem = snake.trim_end_matches('_');
        let mut name: Vec<char> = stem.nfc().collect();
        name.dedup_by(|next, previous| *next == '_' && *previous == '_');
        name.into_iter().chain(std::iter::repeat_n('x', snake.len() - stem.len())).collect()
    }

    fn spell_symbols(self, part: &str) -> Vec<char> {
        let source: Vec<char> = match self {
            Self::Unicode => part.nfc().collect(),
            Self::Dlt => part.chars().collect(),
        };
        let mut letters = Vec::new();
        let mut in_symbols = false;
        for letter in source {
            let kept = match letter {
                '+' | '*' => Some('x'),
                '-' | '_' => Some('_'),
                '@' => Some('a'),
                '|' => Some('l'),
                _ if letter.is_ascii_alphanumeric() => Some(letter),
                _ if self == Self::Dlt || letter.is_ascii() => None,
                _ => match letter.general_category_group() {
                    GeneralCategoryGroup::Letter => Some(letter),
                    // A mark on a symbol, as in many emoji, goes with the symbol.
                    GeneralCategoryGroup::Mark if !in_symbols => Some(letter),
                    _ => is_digit(letter).then_some(letter),
                },
            };
            if kept.is_some() || !in_symbols {
                letters.push(kept.unwrap_or('_'));
            }
            in_symbols = kept.is_none();
        }
        letters
    }
}

/// Whether `name` is `outer`, or names a variant, a flattened key or a child table of it.
pub fn is_within(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("__"))
}

/// The column for those values of `column` that have this type, and do not fit its own.
pub fn variant_name(column: &str, data_type: &ColumnType) -> String {
    format!("{column}{VARIANT_MARK}{data_type}")
}

/// The column that `name` is a variant of.
pub fn variant_owner(name: &str) -> Option<&str> {
    name.rsplit_once(VARIANT_MARK).map(|(owner, _)| owner)
}

/// Also for a variant of a variant.
pub fn is_variant_of(name: &str, column: &str) -> bool {
    name.strip_prefix(column).is_some_and(|rest| rest.starts_with(VARIANT_MARK))
}

fn is_digit(letter: char) -> bool {
    letter.general_category() == GeneralCategory::DecimalNumber
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_become_snake_case() {
        for (key, name) in [
            ("HTTPStatus", "http_status"),
            ("24hRain", "_24h_rain"),
            ("cost ($)", "costx"),
            ("a--", "axx"),
            ("Größe", "größe"),
            ("m²", "mx"),
            ("ok ❤️", "okx"),
            ("a___b", "a___b"),
            (" ", "_empty"),
            ("../etc", "_etc"),
        ] {
            assert_eq!(Naming::Unicode.normalize(key), name);
        }
        assert_eq!(Naming::Dlt.normalize("Größe"), "gr_e");
    }
}

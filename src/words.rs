//! Numbers, times and names as messages give them.

pub fn time(time: chrono::DateTime<chrono::Utc>) -> String {
    time.format("%Y-%m-%d %H:%M:%SZ").to_string()
}

/// As in "1 row" and "12,408 rows".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// The first of many names.
pub fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().map(|name| name.as_ref().to_owned());
    let mut shown = Vec::from_iter(names.by_ref().take(20));
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(", ")
}

/// The one among `names` that `given` is most likely a slip for, if any is that close.
pub fn meant<T: AsRef<str>>(given: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    let most = ((letters(given).chars().count() + 1) / 3).min(2);
    let near = names.into_iter().map(|name| (slips(given, name.as_ref()), name));
    near.filter(|(slips, _)| *slips <= most).min_by_key(|(slips, _)| *slips).map(|(_, name)| name)
}

/// So alike that they are hardly two names, as `user_ip` and `user_id` or `line1` and `line2` may well be.
pub fn are_alike(given: &str, name: &str) -> bool {
    let own_words = |one: &str, other: &str| {
        String::from_iter(
            one.split('_').filter(|word| !other.split('_').any(|theirs| theirs == *word)),
        )
    };
    let digits = |name: &str| name.replace(|sign: char| !sign.is_numeric(), "");
    let (given, name) = (own_words(given, name), own_words(name, given));
    !given.is_empty()
        && digits(&given) == digits(&name)
        && 5 * slips(&given, &name) <= given.chars().count()
}

fn slips(given: &str, name: &str) -> usize {
    strsim::osa_distance(&letters(given), &letters(name))
}

fn letters(name: &str) -> String {
    name.to_lowercase().replace(|sign: char| !sign.is_alphanumeric(), "")
}

/// For a name that is not among `names`. `these` introduces them.
pub fn suggestion(given: &str, these: &str, names: &[impl AsRef<str>]) -> String {
    match meant(given, names) {
        Some(name) => format!("did you mean `{}`?", name.as_ref()),
        None => format!("{these} {}", some_of(names)),
    }
}

//! What a mistyped name was meant to be.

/// The known name that a misspelt one most likely means. A name that is known means itself.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let near = known.into_iter().filter_map(|name| {
        let most = name.len().div_ceil(4).min(3);
        let distance = (typed.len().abs_diff(name.len()) <= most)
            .then(|| strsim::osa_distance(&typed, &name.to_lowercase()))?;
        (distance <= most).then_some((distance, name))
    });
    near.min().map(|(_, name)| name)
}

//! What the text of a setup.py shows without running it.

/// Each quoted name of a variable, with all the text that follows it.
pub fn variables(script: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    script
        .match_indices(['"', '\''])
        .filter_map(move |(at, _)| script[at + 1..].split_once(['"', '\'']).filter(|(name, _)| is_name(name)))
}

/// Those that make it compile in place of downloading a finished wheel, such as `MAMBA_FORCE_BUILD`.
pub fn force_build_variables(script: &str) -> impl Iterator<Item = (&str, &str)> {
    variables(script).filter(|(name, _)| name.ends_with("FORCE_BUILD"))
}

pub fn force_build_variable(script: &str) -> Option<&str> {
    force_build_variables(script).next().map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_variable_is_the_quoted_name() {
        let script = r#"FORCE_BUILD = os.getenv("X_FORCE_BUILD", "FALSE") == "TRUE""#;
        assert_eq!(super::force_build_variable(script), Some("X_FORCE_BUILD"));
        assert_eq!(super::force_build_variable("FORCE_BUILD = True"), None);
    }
}

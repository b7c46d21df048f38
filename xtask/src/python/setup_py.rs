//! What the text of a setup.py shows without running it.

/// The variable that makes it compile in place of downloading a finished wheel, such as `MAMBA_FORCE_BUILD`.
pub fn force_build_variable(script: &str) -> Option<&str> {
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    script.split(['"', '\'']).find(|text| text.ends_with("FORCE_BUILD") && is_name(text))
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

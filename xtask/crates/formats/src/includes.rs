//! The `#include` lines of C++ and HIP source.

/// Gives the included paths that are under no condition, other than an include guard or a test for HIP itself.
pub fn under_hip(text: &str) -> Vec<&str> {
    let is_hip = |name: &str| {
        let last = name.trim_end_matches('_').rsplit('_').next().unwrap_or(name);
        !name.starts_with('!') && ["HIP", "HIPCC", "ROCM", "AMD"].contains(&last)
    };
    let code = text.split("/*").enumerate().map(|(index, part)| match part.split_once("*/") {
        Some((_, after)) if index > 0 => after,
        _ => part,
    });
    let lines = Vec::from_iter(code.flat_map(str::lines).filter_map(|it| it.trim_start().strip_prefix('#')));
    // For each open condition, this tells whether its current branch is surely compiled.
    let (mut open, mut found) = (Vec::new(), Vec::new());
    for (index, line) in lines.iter().enumerate() {
        let words =
            line.split([' ', '\t', '<', '>', '"', '(', ')']).filter(|it| !["", "defined"].contains(it));
        let words = Vec::from_iter(words.take_while(|it| !it.starts_with("//")));
        if matches!(words[..], ["elif" | "else" | "endif", ..]) {
            open.pop();
        }
        match words[..] {
            ["ifndef", name] => open.push(lines.get(index + 1).is_some_and(|next| next.contains(name))),
            ["if" | "ifdef" | "elif", name] => open.push(is_hip(name)),
            ["if" | "elif" | "else", ..] => open.push(false),
            ["include", path, ..] if !open.contains(&false) => found.push(path),
            _ => {}
        }
    }
    found
}

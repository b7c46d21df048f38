//! What CMake's own commands add to the outcome.

use super::budget::{SYSTEM_CALL, WORD};
use super::variables::{LONGEST, PARENT, bounded, either};
use super::{Configure, Library, Reached, SOURCE, UNKNOWN, asks_git, source_in, truth};

/// Commands that start with these may set any variable that they name, to a value that cannot be known.
const OPAQUE: [&str; 10] =
    ["string", "math", "execute_process", "file", "get_", "find_", "check_", "try_", "cmake_pa", "separate_"];
const EXTENSIONS: [&str; 4] =
    ["pybind11_add_module", "nanobind_add_module", "python_add_library", "python3_add_library"];
const MAX_LIBRARIES: usize = 100;
/// A new target takes these properties from the variable `CMAKE_<property>`.
const INHERITED: [&str; 2] = ["HIP_ARCHITECTURES", "LIBRARY_OUTPUT_DIRECTORY"];

impl Configure<'_> {
    pub(super) fn command(&mut self, name: &str, words: &[&str]) {
        self.outcome.sources.extend(words.iter().filter_map(|word| source_in(name, word)).map(String::from));
        self.outcome.asks_git |= name == "execute_process" && words.iter().any(|word| asks_git(word));
        let is_native = |word: &&str| word.contains("-march=native") || word.contains("-mcpu=native");
        if !["option", "message"].contains(&name) && split_at_word(words, "CACHE").0.iter().any(is_native) {
            for option in self.deciding.clone() {
                let value = self.peek(&option).unwrap_or_default().to_owned();
                self.outcome.native.push((option, value));
            }
        }
        match (name, words) {
            ("project", [project, rest @ ..]) => self.project(project, rest),
            ("enable_language", languages) => self.enable(languages),
            ("find_package", [package, rest @ ..]) => self.find_package(package, rest.contains(&"REQUIRED")),
            ("add_subdirectory", [folder, ..]) => {
                self.files.budget.with_reserve(|| self.enter_folder(&self.absolute(folder)));
            }
            ("include", [file, ..]) => {
                let folders = self.peek("CMAKE_MODULE_PATH").unwrap_or_default().to_owned();
                let modules = folders.split_terminator(';').map(|folder| format!("{folder}/{file}.cmake"));
                let _ = modules.chain([file.to_string()]).find(|path| self.include(&self.absolute(path)));
            }
            ("message", ["FATAL_ERROR" | "SEND_ERROR", ..]) => {
                self.outcome.fatal_error = self.outcome.fatal_error.max(self.reached);
            }
            ("add_library" | "hip_add_library", [target, rest @ ..]) => self.add_library(target, rest),
            (_, [target, ..]) if EXTENSIONS.contains(&name) => {
                self.outcome.extensions.insert((*target).to_owned());
            }
            ("set_target_properties", _) => {
                let (targets, pairs) = split_at_word(words, "PROPERTIES");
                pairs.chunks_exact(2).for_each(|pair| self.set_property(targets, pair[0], pair[1]));
            }
            ("set_property", ["TARGET", rest @ ..]) => {
                if let (targets, [property, values @ ..]) = split_at_word(rest, "PROPERTY") {
                    self.set_property(targets, property, &values.join(";"));
                }
            }
            ("install", ["TARGETS" | "FILES", rest @ ..]) => self.install(rest),
            ("target_link_libraries" | "link_libraries" | "find_library", _) => {
                self.outcome.linked.extend(words.iter().map(|word| (*word).to_owned()));
                self.assign(name, words);
            }
            _ => self.assign(name, words),
        }
    }

    /// Runs the commands that only set variables.
    fn assign(&mut self, name: &str, words: &[&str]) {
        match (name, words) {
            ("option" | "cmake_dependent_option", [variable, rest @ ..]) => {
                self.declare(variable, rest.get(1).unwrap_or(&"OFF"), false);
            }
            ("set", [variable, values @ .., "PARENT_SCOPE"]) => {
                self.set(&format!("{PARENT}{variable}"), &values.join(";"))
            }
            ("set", [variable, rest @ ..]) => match split_at_word(rest, "CACHE") {
                (values, []) => self.set(variable, &values.join(";")),
                (values, how) => {
                    self.declare(
                        variable,
                        &values.join(";"),
                        how[0] == "INTERNAL" || how.ends_with(&["FORCE"]),
                    );
                }
            },
            ("unset", [variable]) => self.change(variable, None),
            ("string", ["TOLOWER", text, variable]) => self.set(variable, &text.to_lowercase()),
            ("string", ["TOUPPER", text, variable]) => self.set(variable, &text.to_uppercase()),
            ("string", ["CONCAT", variable, texts @ ..]) => self.set(variable, &texts.concat()),
            ("string", ["REPLACE", from, to, variable, texts @ ..]) if !from.is_empty() => {
                let text = texts.concat();
                let is_short =
                    text.len() <= LONGEST && self.pay(text.len() * (WORD / 4 + to.len() / from.len()));
                self.set(variable, &if is_short { text.replace(from, to) } else { UNKNOWN.to_owned() });
            }
            ("string", ["APPEND", variable, texts @ ..]) => {
                let value = self.peek(variable).unwrap_or_default().to_owned() + &texts.concat();
                self.set(variable, &value);
            }
            ("list", ["APPEND" | "PREPEND", variable, items @ ..] | ["INSERT", variable, _, items @ ..]) => {
                let value = format!("{};{}", self.peek(variable).unwrap_or_default(), items.join(";"));
                self.set(variable, value.trim_start_matches(';'));
            }
            ("list", ["GET" | "LENGTH" | "FIND" | "JOIN", .., variable]) => self.set(variable, UNKNOWN),
            // It sets the compiler's variable, which is already as it would be.
            ("check_language", _) => self.outcome.looks_for_hip |= words == ["HIP"],
            _ if OPAQUE.iter().any(|start| name.starts_with(start)) => {
                words.iter().for_each(|word| self.set(word, UNKNOWN));
            }
            _ => {}
        }
    }

    fn declare(&mut self, variable: &str, default: &str, forced: bool) {
        let default = bounded(default);
        if forced || !self.cache.contains_key(variable) {
            self.cache.insert(variable.to_owned(), default.to_owned());
        }
        // A plain variable of that name hides the option.
        if !forced && !self.variables.contains_key(variable) && self.declared.insert(variable.to_owned()) {
            self.outcome.unset.remove(variable);
            self.outcome.options.push((variable.to_owned(), self.cache[variable].clone()));
        }
    }

    fn absolute(&self, path: &str) -> String {
        let current = self.peek("CMAKE_CURRENT_SOURCE_DIR").unwrap_or_default();
        if path.starts_with(SOURCE) { path.to_owned() } else { format!("{current}/{path}") }
    }

    fn project(&mut self, name: &str, rest: &[&str]) {
        let folder = self.peek("CMAKE_CURRENT_SOURCE_DIR").unwrap_or_default().to_owned();
        self.cache.entry("CMAKE_PROJECT_NAME".to_owned()).or_insert(name.to_owned());
        self.set("PROJECT_NAME", name);
        self.set("PROJECT_VERSION", UNKNOWN);
        self.set("PROJECT_BINARY_DIR", UNKNOWN);
        self.set("PROJECT_SOURCE_DIR", &folder);
        self.set("PROJECT_IS_TOP_LEVEL", if folder == SOURCE { "ON" } else { "OFF" });
        self.enable(rest);
    }

    fn enable(&mut self, languages: &[&str]) {
        if languages.contains(&"HIP") {
            self.outcome.hip = self.outcome.hip.max(self.reached);
            self.outcome.hip_language = true;
        }
        if languages.contains(&"CUDA") {
            self.outcome.cuda = self.outcome.cuda.max(self.reached);
        }
    }

    fn find_package(&mut self, package: &str, required: bool) {
        let required = required && self.reached == Reached::Surely;
        *self.outcome.packages.entry(package.to_owned()).or_default() |= required;
        if package.eq_ignore_ascii_case("hip") || package == "Torch" {
            self.outcome.looks_for_hip |= !required && self.outcome.hip == Reached::Never;
            // A PyTorch for ROCm finds HIP too.
            self.set("HIP_FOUND", "1");
            self.outcome.hip = self.outcome.hip.max(self.reached);
            self.set(&format!("{package}_FOUND"), "1");
        } else if package.starts_with("CUDA") && required {
            self.outcome.cuda = Reached::Surely;
        } else if package.starts_with("CUDA") {
            self.set(&format!("{package}_FOUND"), "0");
        }
    }

    fn add_library(&mut self, target: &str, rest: &[&str]) {
        let has = |kinds: &[&str]| kinds.iter().any(|kind| rest.contains(kind));
        let by_default = self.peek("BUILD_SHARED_LIBS").is_some_and(|value| truth(value) != Some(false));
        let shared = has(&["SHARED", "MODULE"]) || by_default;
        let shared = shared && self.outcome.libraries.len() < MAX_LIBRARIES && self.pay(SYSTEM_CALL);
        if shared && !has(&["STATIC", "OBJECT", "INTERFACE", "IMPORTED", "ALIAS", "EXCLUDE_FROM_ALL"]) {
            let inherit =
                |name: &str| Some((name.to_owned(), self.peek(&format!("CMAKE_{name}"))?.to_owned()));
            let properties = INHERITED.into_iter().filter_map(inherit).collect();
            self.outcome
                .libraries
                .insert(target.to_owned(), Library { properties, destinations: Vec::new() });
        }
    }

    fn set_property(&mut self, targets: &[&str], property: &str, value: &str) {
        let value = bounded(value);
        for target in targets
            .iter()
            .take_while(|it| self.files.budget.pay(3 * WORD + it.len() + property.len() + 3 * value.len()))
        {
            let Some(library) = self.outcome.libraries.get_mut(*target) else { continue };
            let earlier = library.properties.get(property).filter(|_| self.reached != Reached::Surely);
            let value = earlier.map_or(value.to_owned(), |earlier| either(earlier, value));
            library.properties.insert(property.to_owned(), value);
        }
    }

    fn install(&mut self, words: &[&str]) {
        let own = Some(split_at_word(words, "LIBRARY").1).filter(|rest| !rest.is_empty());
        let destination = split_at_word(own.unwrap_or(words), "DESTINATION").1.first();
        for target in
            words.iter().take_while(|_| self.files.budget.pay(WORD + destination.map_or(0, |it| it.len())))
        {
            let target = target.trim_start_matches("$<TARGET_FILE:").trim_end_matches('>');
            let library = self.outcome.libraries.get_mut(target);
            library.into_iter().for_each(|it| it.destinations.extend(destination.map(|it| (*it).to_owned())));
        }
    }
}

/// Gives the words before `keyword` and those after it.
fn split_at_word<'a>(words: &'a [&'a str], keyword: &str) -> (&'a [&'a str], &'a [&'a str]) {
    words.iter().position(|word| *word == keyword).map_or((words, &[]), |at| (&words[..at], &words[at + 1..]))
}

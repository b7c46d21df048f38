//! Which package a library belongs to, and that package's licence texts.

use std::collections::BTreeMap;

use hipwheel_toolchain::engine::Environment;
use serde::Deserialize;

use super::Origin;

/// Given a library's real path, this script prints `package TYPE VENDOR NAME VERSION` or `conda FILE`, and a
/// `licence PATH` for each text. Outside any package, the texts are looked for beside the library and in its prefix.
const OWNER: &str = r#"
file=$1 folder=${1%/*}; prefix=${folder%/*}; stem=${1##*/}; stem=${stem%%.so*}
say() { for it; do [ ! -f "$it" ] || echo "licence $it"; done; }
vendor=$(. /etc/os-release 2>/dev/null && echo "$ID")
if meta=$(grep -lsF "\"${file#"$prefix"/}\"" "$prefix"/conda-meta/*.json); then
  echo "conda $meta"
elif owner=$(grep -lsxF -e "$file" -e "${file#/usr}" /var/lib/dpkg/info/*.list); then
  owner=${owner##*/}; owner=${owner%.list}
  dpkg-query --show --showformat="package deb ${vendor:-debian} "'${Package} ${Version}\n' "$owner"
  set -- "/usr/share/doc/${owner%%:*}/copyright"
  say "$1" $(grep -so '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$1" | sort -u)
elif rpm -qf "$file" >/dev/null 2>&1; then
  rpm -qf --queryformat "package rpm ${vendor:-redhat} %{NAME} %{VERSION}-%{RELEASE}\n" "$file"
  source=$(rpm -qf --queryformat '%{SOURCERPM}' "$file")
  say $(rpm -qfL "$file") "/usr/share/licenses/${source%-*-*}"/*
else
  for place in "$folder" "$prefix"/share/licenses/"$stem"* "$prefix"/share/licenses/"${stem#lib}"* \
      "$prefix"/share/doc/"$stem"* "$prefix"/share/doc/"${stem#lib}"* "$prefix"; do
    found=$(say "$place"/[Ll][Ii][Cc][Ee][Nn][CcSs][Ee]* "$place"/COPYING* "$place"/NOTICE* "$place"/copyright)
    [ -z "$found" ] || { echo "$found"; break; }
  done
fi
"#;

/// A file of `conda-meta/`.
#[derive(Deserialize)]
struct CondaPackage {
    name: String,
    version: String,
    files: Vec<String>,
    extracted_package_dir: Option<String>,
}

pub fn look_up(environment: &Environment, real: &str) -> Origin {
    let printed = environment.ask(["sh", "-c", OWNER, "hipwheel", real]).unwrap_or_default();
    let (mut origin, mut texts) =
        (Origin { is_own: real.contains(super::PREFIX), ..Origin::default() }, Vec::new());
    let mut name = |kind: &str, package: &str, version: &str| {
        let encoded = version.replace(':', "%3A").replace('+', "%2B");
        origin.purl = Some(format!("pkg:{kind}/{package}@{encoded}"));
        (origin.package, origin.version) = (Some(package.to_owned()), Some(version.to_owned()));
    };
    for (kind, rest) in printed.lines().filter_map(|line| line.split_once(' ')) {
        match (kind, &rest.split(' ').collect::<Vec<_>>()[..]) {
            ("licence", _) => texts.push(rest.to_owned()),
            ("package", [kind, vendor, package, version]) => {
                name(&format!("{kind}/{vendor}"), package, version)
            }
            ("conda", _) => {
                let parsed = environment.read(rest).and_then(|text| serde_json::from_str(&text).ok());
                let Some::<CondaPackage>(package) = parsed else { continue };
                name("conda", &package.name, &package.version);
                let prefix = rest.rsplit_once("/conda-meta/").unwrap_or_default().0;
                let listed = package.files.iter().filter(|file| file.starts_with("share/licenses/"));
                texts.extend(listed.map(|file| format!("{prefix}/{file}")));
                if let Some(folder) = package.extracted_package_dir {
                    let found = environment.ask(["find", &format!("{folder}/info/licenses"), "-type", "f"]);
                    texts.extend(found.unwrap_or_default().lines().map(str::to_owned));
                }
            }
            _ => {}
        }
    }
    texts.sort();
    origin.licences = read_all(environment, &texts);
    origin
}

fn read_all(environment: &Environment, paths: &[String]) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for path in paths {
        // Through `cat` under every engine, so that each gives the same bytes.
        let Some(text) = environment.ask(["cat", path]).map(|text| text + "\n") else { continue };
        let mut name = path.rsplit('/').next().unwrap_or(path).to_owned();
        if !texts.values().any(|known| *known == text) {
            if texts.contains_key(&name) {
                name = format!("{}-{name}", texts.len());
            }
            texts.insert(name, text);
        }
    }
    texts
}

"""Prints the symbols of CPython's stable ABI, for xtask/crates/formats/assets/stable_abi.txt."""

from importlib.metadata import version

from abi3info import DATAS, FUNCTIONS


def main() -> None:
    print("# Each symbol of CPython's stable ABI, with the minor version of Python 3 that added it.")
    source = f"abi3info {version('abi3info')}"
    print(f"# ci/stable_abi.py wrote this from {source}, which follows CPython's own list.")
    added = {symbol.name: item.added.minor for symbol, item in (*FUNCTIONS.items(), *DATAS.items())}
    for name, minor in sorted(added.items()):
        print(name, minor)


if __name__ == "__main__":
    main()

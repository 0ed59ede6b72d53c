"""Writes compile_commands.json at the root, for clangd and other editors. Builds nothing."""

import json

from checkout import ROOT, compiler_flags, repository_files


def main() -> None:
    commands = [
        {
            "directory": str(ROOT),
            "file": file,
            "arguments": ["clang++", *compiler_flags(), "-c", file],
        }
        for file in repository_files()
        if file.endswith(".cc")
    ]
    path = ROOT / "compile_commands.json"
    path.write_text(json.dumps(commands, indent=1) + "\n")
    print(f"wrote {path}, with {len(commands)} files")


if __name__ == "__main__":
    main()

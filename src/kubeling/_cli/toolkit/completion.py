"""kubeling completion

The scripts are not click's, which garble `--flag=value` in every shell and a name with a colon in bash. Each passes the
line up to the cursor, and reads `file`, `dir`, or `plain` and then a suggestion on each line.
"""

from __future__ import annotations

import re

import click
from click.shell_completion import CompletionItem, ShellComplete, split_arg_string

from kubeling._cli.parameters import CONNECTION_FLAGS

_BASH = """\
_kubeling() {
    local kind word
    COMPREPLY=()
    { read -r kind; while read -r word; do COMPREPLY+=("$word"); done; } \\
        < <(kubeling completion bash --line "${COMP_LINE:0:COMP_POINT}")
    case $kind in
        file) compopt -o default ;;
        dir) compopt -o dirnames ;;
    esac
}
complete -F _kubeling kubeling"""
_ZSH = """\
#compdef kubeling
_kubeling() {
    local -a lines
    lines=("${(@f)$(kubeling completion zsh --line "${words[1,CURRENT-1]} $PREFIX")}")
    compset -P 1 '-*='
    case $lines[1] in
        file) _files ;;
        dir) _files -/ ;;
        plain) shift lines; _describe kubeling lines ;;
    esac
}
if [[ $funcstack[1] == _kubeling ]]; then
    _kubeling "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit; }
    compdef _kubeling kubeling
fi"""
_FISH = """\
function __kubeling
    set -l lines (kubeling completion fish --line (commandline -cp | string collect))
    set -l flag (commandline -ct | string match -r -- '^-[^=]*=')
    set -l typed (commandline -ct | string replace -r -- '^-[^=]*=' '')
    switch "$lines[1]"
        case file
            set lines file (__fish_complete_path "$typed")
        case dir
            set lines dir (__fish_complete_directories "$typed")
    end
    string join -- \\n "$flag"$lines[2..]
end
complete --command kubeling --no-files --arguments '(__kubeling)'"""
_SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
@click.option("--line", hidden=True)
@click.pass_context
def completion(ctx: click.Context, shell: str, line: str | None) -> None:
    """Print a shell's completion script.

    \b
    In ~/.bashrc:    eval "$(kubeling completion bash)"
    In ~/.zshrc:     eval "$(kubeling completion zsh)"
    In config.fish:  kubeling completion fish | source
    """
    if line is None:
        click.echo(_SCRIPTS[shell])
        return
    # A mark at the cursor keeps an empty last word from vanishing.
    *words, marked = split_arg_string(f"{line}^")
    found = _suggestions(ctx.find_root(), words[1:], typed := marked[:-1])
    click.echo(found[0].type if found else "plain")
    for item in found:
        if item.type == "plain":
            click.echo(_spelled(shell, item, typed))


def _suggestions(root: click.Context, words: list[str], typed: str) -> list[CompletionItem]:
    named = root.command
    for word in words:
        if isinstance(named, click.Group):
            named = named.get_command(root, word) or named
    if joined := re.fullmatch(r"(-[^=]+)=(.*)", typed):
        flag, typed = joined.groups()
        if any(isinstance(param, click.Option) and param.is_flag and flag in param.opts for param in named.params):
            return [CompletionItem(word) for word in ("true", "false") if word.startswith(typed)]
        words = [*words, flag]
    if isinstance(named, click.Group) and words and words[-1] in CONNECTION_FLAGS:
        # The command is still to come, and these flags mean the same to all.
        words = ["get", *words]
    return ShellComplete(root.command, {}, "kubeling", "").get_completions(words, typed)


def _spelled(shell: str, item: CompletionItem, typed: str) -> str:
    value: str = item.value
    if shell == "bash":
        # It replaces only what follows a colon.
        return value[typed.rpartition("=")[2].rfind(":") + 1 :]
    value, separator = (value.replace(":", r"\:"), ":") if shell == "zsh" else (value, "\t")
    return f"{value}{separator}{item.help}" if item.help else value

"""Runs single definitions from a library whose package cannot be imported without its GPU dependencies."""
import ast
from pathlib import Path


def definitions(nodes):
    found = {}
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            found.setdefault(node.name, node)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            found.setdefault(node.targets[0].id, node)
    return found


def lift(file, names, scope):
    """Defines in `scope` the file's functions, methods, classes or constants of these names, and those that they use."""
    tree = ast.parse(Path(file).read_text())
    anywhere, top = definitions(ast.walk(tree)), definitions(tree.body)
    wanted = [anywhere[name] for name in names]
    for node in wanted:
        used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        wanted += [top[name] for name in used if name in top and name not in scope and top[name] not in wanted]
    future = ast.parse("from __future__ import annotations").body
    exec(compile(ast.Module(future + sorted(wanted, key=lambda node: node.lineno), []), str(file), "exec"), scope)
    return {name: scope[name] for name in names}

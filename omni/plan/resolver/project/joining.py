"""Adds what an agent takes from its project to its plan. Where names clash, the agent's own stands."""

from collections.abc import Collection
from dataclasses import replace

from omni.core.plan import Origin, Plan, Skill
from omni.core.policy import LEVELS, PolicySet
from omni.core.project import ALL_PARTS, ProjectPart, ProjectSetup
from omni.plan.resolver.documents import origin
from omni.plan.resolver.project.files import SharedFiles, walk, warn
from omni.plan.resolver.project.reader import ProjectParts, read_project
from omni.plan.resolver.sources import Sources
from omni.spec.place import Place

SET_NAME = "project"


def with_project(sources: Sources, plan: Plan, parts: Collection[ProjectPart]) -> Plan:
    """In a project that has no such files, the plan and its digest stay as they are."""
    cwd = plan.os_env.cwd if plan.os_env else "."
    found = read_project(sources, parts, cwd)
    all_files = dict(sorted((found.code | plan.files).items()))
    plan = plan.but(origins=found.origins | plan.origins, files=all_files)

    own_text = plan.origins.get("instructions", Origin(file="")).file
    setup = ProjectSetup(
        instructions=tuple(file for file in found.instructions if file.file != own_text),
        commands=tuple(found.commands[name] for name in sorted(found.commands)),
        env=dict(sorted(found.env.items())),
        hooks=tuple(found.hooks),
        policy_set=_set_name(plan) if found.rules else "",
    )
    if setup != ProjectSetup():
        plan = plan.but(project=setup)

    plan = _with_rules(plan, found, setup.policy_set)
    plan = _with_skills(sources, plan, found)
    plan = _with_servers(sources, plan, found)
    return _with_sub_agents(sources, plan, found)


def name_parts_left_out(sources: Sources, taken: Collection[ProjectPart], at: Place) -> None:
    """For an agent whose file does not say what to take, and whose author may so not know that there is more."""
    others = [part for part in ALL_PARTS if part not in taken]
    found, trace = sources.traced(lambda: read_project(sources, others))
    sources.trace.inputs |= trace.inputs

    contents: dict[ProjectPart, object] = {
        "skills": found.skills,
        "commands": found.commands,
        "agents": found.sub_agents,
        "mcp": found.servers,
        "env": found.env,
        "hooks": found.hooks,
    }
    present = [part for part in others if contents.get(part)]
    if present:
        message = f"this agent does not take the project's {', '.join(present)}, since `project_settings` is not set"
        warn(SharedFiles(sources), at, message, f"Set it to `all`, or to `[{', '.join(taken)}]` to go on without.")


def _set_name(plan: Plan) -> str:
    is_taken = any(policy_set.name == SET_NAME for policy_set in plan.policy_sets)
    return f"{SET_NAME}.settings" if is_taken else SET_NAME


def _with_rules(plan: Plan, found: ProjectParts, name: str) -> Plan:
    if not found.rules:
        return plan

    rules = tuple(permission.rule() for permission in found.rules)
    origins = {f"set/{name}": origin(replace(found.rules[0].place, line=1))}
    for rule, permission in zip(rules, found.rules, strict=True):
        origins[f"rule/{name}/{rule.id}"] = origin(permission.place)

    sets = [*plan.policy_sets, PolicySet(name=name, level="repository", rules=rules)]
    sets.sort(key=lambda policy_set: LEVELS.index(policy_set.level))
    return plan.but(policy_sets=tuple(sets), origins=plan.origins | origins)


def _with_skills(sources: Sources, plan: Plan, found: ProjectParts) -> Plan:
    """An agent that sees the workspace finds a skill's files there. For any other they are copied into the plan."""
    skills = list(plan.skills)
    copies: dict[str, str] = {}
    for name, skill in sorted(found.skills.items()):
        if any(own.name == name for own in plan.skills):
            _name_clash(sources, found.origins[f"skill/{name}"], plan)
        elif plan.os_env:
            where = f"The folder of this skill is {skill.folder}, from the repository's root."
            skills.append(skill.but(body=f"{skill.body}\n\n{where}"))
        else:
            resources = _resources(sources, skill)
            copies |= resources
            skills.append(skill.but(files=tuple(resources)))
    return plan.but(skills=tuple(skills), files=plan.files | copies)


def _resources(sources: Sources, skill: Skill) -> dict[str, str]:
    files = SharedFiles(sources)
    page_path = f"{skill.folder}/SKILL.md"
    texts = {path: files.text(path) for path in walk(files, skill.folder) if path != page_path}
    return {path: text for path, text in texts.items() if text is not None}


def _with_servers(sources: Sources, plan: Plan, found: ProjectParts) -> Plan:
    tools = {tool.name: tool for tool in plan.tools}
    for name, server in found.servers.items():
        if tools.setdefault(name, server) is not server:
            _name_clash(sources, found.origins[f"tool/{name}"], plan)
    return plan.but(tools=tuple(tools[name] for name in sorted(tools)))


def _with_sub_agents(sources: Sources, plan: Plan, found: ProjectParts) -> Plan:
    agents = {agent.name: agent for agent in plan.agents}
    origins = dict(plan.origins)
    for name, agent in found.sub_agents.items():
        written_at = Origin(file=agent.file, line=1)
        if name in agents:
            _name_clash(sources, written_at, plan)
        else:
            agents[name] = agent.under(plan)
            origins[f"agent/{name}"] = written_at
    return plan.but(agents=tuple(agents[name] for name in sorted(agents)), origins=origins)


def _name_clash(sources: Sources, written_at: Origin, plan: Plan) -> None:
    at = Place(written_at.file, line=written_at.line)
    warn(SharedFiles(sources), at, f"`{plan.name}` has one of this name itself, which is used instead", "Rename one.")

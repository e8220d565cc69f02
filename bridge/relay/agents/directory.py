"""Who the agents are, and what each may do. Every door asks here."""

import hashlib
from fnmatch import fnmatchcase

from ...config import Agent, Config
from ...config.settings import Action
from ...protocol.addresses import ADMIN, fold, matches, overlap

_NAMES_SHOWN = 30


def _key(token: str) -> bytes:
    """Tokens are looked up by digest, so the time that a lookup takes says nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _names(pattern: str, name: str) -> bool:
    literal = fold(pattern).replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(fold(name), literal)


class Directory:
    """The agents, their tokens and the access rules that are in force."""

    def __init__(self, config: Config, shared_admin_token: str) -> None:
        self._shared_admin_token = shared_admin_token
        self.load(config)

    def load(self, config: Config) -> None:
        self.admin_token = config.admin_token or self._shared_admin_token
        self.agents = {agent.name: agent for agent in config.agents}
        self._folded = {fold(agent.name): agent for agent in config.agents}
        self._owners = {_key(agent.token): agent.name for agent in config.agents}
        self._owners[_key(self.admin_token)] = ADMIN
        self._acl = config.acl

    def owner(self, token: str | None) -> str | None:
        """Return the name of the agent with this token, `$admin`, or None."""
        return self._owners.get(_key(token)) if token else None

    def find(self, name: str) -> Agent | None:
        return self.agents.get(name) or self._folded.get(fold(name))

    def no_such_agent(self, name: str) -> str:
        known = ", ".join(list(self.agents)[:_NAMES_SHOWN])
        more = " and more (see list_agents)" if len(self.agents) > _NAMES_SHOWN else ""
        return f"No agent named {name[:100]!r}. Known: {known}{more}."

    def _targets(self, name: str, action: Action) -> list[str]:
        """Return the patterns that `name` may aim this action at. The admin only watches."""
        if name == ADMIN:
            return ["*"] if action == "subscribe" else []
        if name not in self.agents:
            return []
        if self._acl is None or self.agents[name].trusted:
            return ["*"]
        return [rule.to for rule in self._acl if action in rule.actions and _names(rule.source, name)]

    def may_reach(self, name: str, action: Action, agent: str) -> bool:
        return any(to == "*" or _names(to, agent) for to in self._targets(name, action))

    def may_use_topic(self, name: str, action: Action, topic: str) -> bool:
        return any(to == "*" or matches(to, topic) for to in self._targets(name, action))

    def may_subscribe(self, name: str, pattern: str) -> bool:
        """A pattern may be wider than the rules: each event is checked again as it is delivered."""
        return any(to == "*" or overlap(to, pattern) for to in self._targets(name, "subscribe"))

"""The Hermes Agent plugin. `hermes-bridge install` copies it, with the ACP client, into a Hermes home."""

from typing import Any


def register(ctx: Any) -> None:
    # These import Hermes, which is there only when Hermes is the one that loads this package.
    from . import prompts, settings
    from .hooks import Hooks
    from .late import Late
    from .line import Line
    from .origins import Origins
    from .platform import BridgePlatform
    from .tools import Tools

    line, origins = Line(), Origins()
    late = Late(line)
    ctx.register_platform(
        name=settings.NAME,
        label="Hermes Bridge",
        adapter_factory=lambda config: BridgePlatform(config, line, late),
        check_fn=settings.present,
        is_connected=lambda _config: settings.present(),
        required_env=list(settings.REQUIRED),
        install_hint="Run `hermes-bridge install`.",
        platform_hint=prompts.PLATFORM_HINT,
        allow_update_command=False,
    )
    Tools(line, late, origins).register(ctx)
    Hooks(line, late, origins).register(ctx)

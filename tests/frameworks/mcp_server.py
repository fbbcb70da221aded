"""A server for the tests. As a program it serves stdio, governed by the config in FOLDER if any."""

import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Image

from tests.frameworks.support import PNG
from tests.frameworks.tools import shop_tools


def build(ran):
    server = MCPServer("shop", log_level="CRITICAL")
    for function in shop_tools(ran):
        server.tool()(function)

    @server.tool()
    def photo() -> Image:
        return Image(data=PNG, format="png")

    return server


if __name__ == "__main__":
    server = build([])
    for folder in sys.argv[1:]:
        from streamguard import Guard
        from streamguard.adapters.mcp import govern_server

        store = f"sqlite:///{folder}/store.db"
        govern_server(Guard.from_file(f"{folder}/streamguard.toml", store=store), server)
    server.run()

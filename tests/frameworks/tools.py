from tests.frameworks.support import RECORDS


def shop_tools(ran):
    def refund(amount: int) -> str:
        """Refund an order."""
        ran.append(amount)
        return f"refunded {amount}"

    async def lookup(key: str) -> str:
        """Read a record."""
        ran.append(key)
        return RECORDS[key]

    def wipe(force: bool = True) -> str:
        """Delete everything."""
        ran.append("wipe")
        return "wiped"

    return [refund, lookup, wipe]

"""A workflow and its options as the user wrote them, before any check. Nothing here is stored."""

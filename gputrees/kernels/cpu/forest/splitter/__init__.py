"""Finding a node's best split. `dispatch` chooses among the searches, which all give one answer."""

"""The errors of launching and tuning."""

from anytile.triton._errors import AutotunerError, InterpreterError, OutOfResources, PTXASError

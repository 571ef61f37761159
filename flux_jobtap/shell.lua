-- Loads earpy's plugin into every job's shell. Written by `earpy setup flux`.

local default = "@DEFAULT@" -- "on" gives the runtime to jobs that have no --ear option
local config = "@CONFIG@" -- ear.conf; %n stands for the node's name

-- A plugin that does not load must not fail the job.
local is_loaded, problem = pcall(function()
    config = config and config:gsub("%%n", shell.rankinfo.name)
    plugin.load { file = "@SHELL@", conf = { default = default, config = config, shim = "@SHIM@" } }
end)
if not is_loaded then
    shell.debug("earpy: " .. tostring(problem))
end

# Finds secrets among the inputs by their form. Each input is searched by itself, so that
# the plan fails even while another input is not yet known.
locals {
  uuid = "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

  # A value that starts with "$" is a script's variable, and no secret.
  secret_patterns = {
    private_key        = "PRIVATE KEY"
    vault_token        = "\\bhv[sbr]\\.[A-Za-z0-9_-]{20}|\\bs\\.[A-Za-z0-9]{24}\\b"
    token_or_secret_id = "(?i)(token|secret_id|bearer)[\"']?[=: ]+[\"']?${local.uuid}"
    jwt                = "\\beyJ[\\w-]+\\.eyJ[\\w-]+\\."
    aws_secret_key     = "(?i)aws_secret_access_key[\"']?[=: ]+[\"']?[A-Za-z0-9/+]{40}"
    password_in_url    = "(://|^--crl=)[^/?#@:\\s]*:[^$/?#@\\s][^/?#@\\s]*@"
    token_in_url       = "(?i)://\\S*[?&][^=&\\s]*(token|password|secret)=[^$&\\s\"']"
  }

  input_texts = flatten([
    local.args,
    jsonencode(var.crl_signers_pem),
    [for command in var.commands : join(" ", command)],
    [for object in [var.vault, var.approle, var.aws] : [for value in object : jsonencode(value)] if object != null],
  ])

  has_secret = anytrue(flatten([
    for pattern in local.secret_patterns : [for text in local.input_texts : can(regex(pattern, text))]
  ]))

  has_secret_for_path = anytrue([
    for path in [var.consul_token_file, var.approle == null ? null : var.approle.secret_id_file] :
    can(regex("^${local.uuid}$", path))
  ])
}

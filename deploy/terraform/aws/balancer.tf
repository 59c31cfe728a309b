locals {
  api_port   = 4646
  relay_port = 4652
}

# It passes TCP through, so Nomad still sees each caller's certificate.
resource "aws_lb" "api" {
  name                             = var.name
  load_balancer_type               = "network"
  internal                         = true
  subnets                          = var.subnet_ids
  security_groups                  = [aws_security_group.balancer.id]
  enable_cross_zone_load_balancing = true
}

resource "aws_lb_target_group" "api" {
  name     = var.name
  vpc_id   = var.vpc_id
  protocol = "TCP"
  port     = local.api_port

  # A load balancer cannot present a certificate, so it asks the relay. A server with no leader takes over 5 s to answer.
  health_check {
    protocol            = "HTTP"
    port                = local.relay_port
    path                = "/"
    matcher             = "200"
    timeout             = 9
    interval            = 10
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "api" {
  load_balancer_arn = aws_lb.api.arn
  protocol          = "TCP"
  port              = local.api_port

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.api.arn
  }
}

resource "aws_security_group" "balancer" {
  name_prefix = "${var.name}-balancer-"
  vpc_id      = var.vpc_id
}

resource "aws_security_group" "nodes" {
  name_prefix = "${var.name}-nodes-"
  vpc_id      = var.vpc_id
}

resource "aws_vpc_security_group_ingress_rule" "callers" {
  for_each          = var.caller_cidrs
  security_group_id = aws_security_group.balancer.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = local.api_port
  to_port           = local.api_port
}

resource "aws_vpc_security_group_egress_rule" "to_nodes" {
  for_each                     = { api = local.api_port, relay = local.relay_port }
  security_group_id            = aws_security_group.balancer.id
  referenced_security_group_id = aws_security_group.nodes.id
  ip_protocol                  = "tcp"
  from_port                    = each.value
  to_port                      = each.value
}

resource "aws_vpc_security_group_ingress_rule" "from_balancer" {
  for_each                     = aws_vpc_security_group_egress_rule.to_nodes
  security_group_id            = aws_security_group.nodes.id
  referenced_security_group_id = aws_security_group.balancer.id
  ip_protocol                  = "tcp"
  from_port                    = each.value.from_port
  to_port                      = each.value.to_port
}
